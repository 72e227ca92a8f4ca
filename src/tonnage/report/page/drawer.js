// Narrows blocks to a team or to a workload, and draws all that the report says of one workload.

const DRAWER_ORDER = ["Gallery", "Notes", "Table", "Code"];

const workloadsOf = {
  Table: (row) => row.map(cellWorkload).filter(Boolean),
  Notes: ([, workloads]) => workloads,
  Code: ([, workloads]) => workloads,
  Gallery: ({ workload }) => (workload ? [workload] : []),
};

// The block as a team sees it. One that names no workload or team is marked as everyone's.
function forTeam(block, team) {
  if (!team) return block;
  if (block.kind === "Waterfall" && block.byTeam.length) {
    return { ...block, bars: block.byTeam.find(([name]) => name === team.name)?.[1] ?? [] };
  }
  if (block.kind === "TileMap") return block;
  const owners = workloadsOf[block.kind];
  const teamsOf = (item) => (block.kind === "Table" ? item.map(cellTeam).filter(Boolean) : []);
  if (!owners || !block.items.some((item) => owners(item).length || teamsOf(item).length)) {
    return { ...block, everyones: true };
  }
  const isOurs = (workload) => team.workloads.has(workload);
  // A workload can be in several pools, so a row's own word on its team comes first.
  const belongs = (item) => (teamsOf(item).length ? teamsOf(item).includes(team.name) : owners(item).some(isOurs));
  if (block.kind !== "Notes") return { ...block, items: block.items.filter(belongs) };
  // A note about no workload in particular may concern any of them.
  const notes = block.items.filter((item) => belongs(item) || !owners(item).length);
  return { ...block, items: notes.map(([text, workloads]) => [text, workloads.filter(isOurs)]) };
}

// Rows with running text are too wide for the drawer, so each becomes a list of its cells.
function drawRows(block) {
  return block.items.map((row) => {
    const pairs = block.columns.flatMap((column, index) => {
      const text = cellText(row[index]);
      if (!text || text === "-") return [];
      const value = element("dd", cellTone(row[index]), cellContent(row[index], column));
      const wide = text.length > SHORT_CELL || column.commands;
      return [element("div", wide ? "wide" : "", element("dt", "", column.title), value)];
    });
    return element("dl", "card facts", ...pairs);
  });
}

function workloadSection(whole, workload) {
  const owners = workloadsOf[whole.kind];
  // A file's diff that other workloads share is not this one's patch.
  const isOurs = (item) => owners(item).includes(workload) && (whole.kind !== "Code" || owners(item).length === 1);
  let block = { ...whole, title: whole.title_for_one || whole.title, items: whole.items.filter(isOurs) };
  if (!block.items.length) return [];
  if (block.kind === "Notes") block.items = block.items.map(([text]) => [text, []]);
  if (block.kind !== "Table") return [drawSection(block, { still: true })];
  block = withColumns({ ...block, caption: "" }, (_, index) => !cellWorkload(block.items[0][index]));
  const long = block.items.some((row) => row.some((cell) => cellText(cell).length > SHORT_CELL));
  return [drawSection(block, { still: true }, long || block.items.length === 1 ? drawRows : drawTable)];
}

function showWorkload(report, workload) {
  const dialog = document.querySelector("dialog");
  if (!workload) return dialog.close();
  const blocks = DRAWER_ORDER.flatMap((kind) =>
    report.blocks.filter((block) => block.kind === kind && block.shown !== "summary"),
  );
  const sections = blocks.flatMap((block) => workloadSection(block, workload));
  const nothing = element("p", "paragraph muted", "This report has nothing on it.");
  document.getElementById("workload").textContent = workload;
  document.getElementById("drawer").replaceChildren(...(sections.length ? sections : [nothing]));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function setUpDrawer() {
  const dialog = document.querySelector("dialog");
  dialog.querySelector("button").onclick = () => dialog.close();
  // Only the backdrop is the dialog itself: its children fill the rest.
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  dialog.onclose = () => {
    if (!dialog.open && address().has("workload")) go({ workload: "" });
  };
}
