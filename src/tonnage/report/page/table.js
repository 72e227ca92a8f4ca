// A table that sorts, searches and pages, and a waterfall. A cell is a string, or
// [text, value, tone, workload, team].

const PAGE_ROWS = 20;
const SHORT_CELL = 44;
const CARDS_BELOW_WIDTH = 600;
const compareText = new Intl.Collator("en", { numeric: true }).compare;

const cellField = (index) => (cell) => (typeof cell === "string" ? null : cell[index]);
const cellText = (cell) => (typeof cell === "string" ? cell : cell[0]);
const [cellValue, cellTone, cellWorkload, cellTeam] = [1, 2, 3, 4].map(cellField);

// Cells with no value come last in either direction.
function sortedRows(rows, column, sign) {
  const valued = rows.filter((row) => cellValue(row[column]) !== null);
  const others = rows.filter((row) => cellValue(row[column]) === null);
  valued.sort((a, b) => sign * (cellValue(a[column]) - cellValue(b[column])));
  others.sort((a, b) => sign * compareText(cellText(a[column]), cellText(b[column])));
  return valued.concat(others);
}

function cellContent(cell, column) {
  const text = cellText(cell);
  if (column.commands && text) return element("div", "command", element("code", "", text), copyButton(text));
  if (cellWorkload(cell)) return link({ workload: cellWorkload(cell) }, text);
  return cellTeam(cell) ? link({ team: cellTeam(cell), tab: "" }, text) : text;
}

function tableRow(row, columns) {
  const cells = row.map((cell, index) => {
    const [text, column] = [cellText(cell), columns[index]];
    const length = text.length <= SHORT_CELL && !text.includes("\n") ? "short" : "prose";
    const kind = column.numeric ? "numeric" : "text";
    const made = element("td", `${kind} ${cellTone(cell) ?? "plain"} ${length}`, cellContent(cell, column));
    made.dataset.title = column.title;
    return made;
  });
  return element("tr", "", ...cells);
}

function withColumns(block, keep) {
  const kept = block.columns.map(keep);
  const pick = (cells) => cells.filter((_, index) => kept[index]);
  return { ...block, columns: pick(block.columns), items: block.items.map(pick) };
}

function drawTable(block, section, view) {
  // An empty column, as of commands where there are none, only takes room.
  const filled = (_, index) => !index || block.items.some((row) => !["", "-"].includes(cellText(row[index])));
  const { columns, items: rows } = block.columns.every(filled) ? block : withColumns(block, filled);
  const headers = columns.map((column) => {
    const title = view.still || !column.title ? column.title : button(column.title, null);
    return Object.assign(element("th", column.numeric ? "numeric" : "text", title), { scope: "col" });
  });
  const body = element("tbody");
  const table = element("table", "", element("thead", "", element("tr", "", ...headers)), body);
  const region = scrolling(element("div", "", table), block.title || "Table");
  const fill = (page) => body.replaceChildren(...page.map((row) => tableRow(row, columns)));
  // On a phone, the rows of a table that is too wide become cards.
  onWidth(region, (width) => {
    table.className = "";
    if (width < CARDS_BELOW_WIDTH && region.scrollWidth > width) table.className = "cards";
  });
  if (view.still) {
    fill(rows);
    return [region];
  }
  const [pager, show] = paged(PAGE_ROWS, rows.length, fill);
  let ordered = rows;
  let matches = null;
  const update = () =>
    show(matches ? ordered.filter((row) => matches(row.map(cellText).join(" "))) : ordered);

  headers.forEach((header, column) => {
    // Figures start with the largest. A third press brings back the report's own order.
    const orders = ["ascending", "descending"];
    if (columns[column].numeric) orders.reverse();
    header.addEventListener("click", () => {
      const order = orders[orders.indexOf(header.ariaSort) + 1] ?? null;
      for (const other of headers) other.ariaSort = other === header ? order : null;
      ordered = order ? sortedRows(rows, column, order === "ascending" ? 1 : -1) : rows;
      update();
    });
  });
  if (rows.length >= SEARCH_FROM_ITEMS) {
    onSearch(section, (test) => {
      matches = test;
      update();
    });
  }
  update();
  return [region, pager];
}

function drawWaterfall(block) {
  let level = 0;
  const spans = block.bars.map(({ amount, total }) => {
    const from = total ? 0 : level;
    level = from + (cellValue(amount) ?? 0);
    return [Math.min(from, level), Math.max(from, level)];
  });
  const [low, high] = [Math.min(0, ...spans.flat()), Math.max(...spans.flat())];
  const percent = (amount) => `${(100 * amount) / (high - low || 1)}%`;
  const rows = block.bars.map(({ label, meaning, amount, total }, index) => {
    const [from, to] = spans[index];
    const tone = total ? "total" : cellTone(amount);
    const bar = element("i", tone);
    Object.assign(bar.style, { marginLeft: percent(from - low), width: percent(to - from) });
    const name = cellWorkload(amount) ? link({ workload: cellWorkload(amount) }, label) : label;
    const words = element("div", "", element("h3", "", name), element("p", "caption", meaning));
    const figure = element("p", `amount ${total ? "plain" : tone}`, cellText(amount));
    return element("li", "", words, element("div", "bar", bar), figure);
  });
  return [element("ul", "card waterfall", ...rows)];
}
