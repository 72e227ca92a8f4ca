// Nodes as tiles, one bar for each meter. A canvas holds thousands at no cost to the page.

const GROUP_LABEL_HEIGHT = 24;
const MOST_LABELLED_GROUPS = 30;

// A canvas needs the colours that the style sheet's variables have in the current theme.
function palette() {
  const probe = document.body.appendChild(element("i"));
  const colour = (name) => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  const names = ["wash", "line", "text", "muted", "bad"];
  const colours = Object.fromEntries(names.map((name) => [name, colour(name)]));
  colours.series = Array.from({ length: SERIES_COLOURS }, (_, i) => colour(`series-${i}`));
  probe.remove();
  return colours;
}

// The distance between tiles in pixels. All panels share it, so that their areas compare.
function tilePitch(count, width) {
  return Math.max(8, Math.min(48, Math.floor(Math.sqrt((width * 330) / count))));
}

function layOutTiles(tiles, pitch, width) {
  const groups = Map.groupBy(tiles, (tile) => tile.group);
  const labelled = groups.size <= MOST_LABELLED_GROUPS;
  const columns = Math.max(1, Math.floor(width / pitch));
  const layout = { spots: [], labels: [], height: 0, pitch };
  for (const [name, members] of labelled ? groups : [["", [...groups.values()].flat()]]) {
    if (name) {
      layout.labels.push({ name, y: layout.height + GROUP_LABEL_HEIGHT - 8 });
      layout.height += GROUP_LABEL_HEIGHT;
    }
    members.forEach((tile, i) => {
      const y = layout.height + Math.floor(i / columns) * pitch;
      layout.spots.push({ tile, x: (i % columns) * pitch, y });
    });
    layout.height += Math.ceil(members.length / columns) * pitch;
  }
  return layout;
}

const tileSide = (pitch) => pitch - Math.ceil(pitch / 9);

function paintTile(pen, { tile, x, y }, side, colours) {
  if (tile.empty) {
    pen.strokeStyle = side > 16 ? colours.muted : colours.line;
    pen.setLineDash(side > 16 ? [2, 3] : []);
    pen.strokeRect(x + 0.5, y + 0.5, side - 1, side - 1);
    return;
  }
  pen.fillStyle = colours.wash;
  pen.fillRect(x, y, side, side);
  const meters = [...tile.shares.entries()].filter(([, share]) => share !== null);
  const width = side / meters.length;
  meters.forEach(([meter, share], position) => {
    const height = side * Math.max(0, Math.min(share, 1));
    pen.fillStyle = share > 1 ? colours.bad : colours.series[meter % SERIES_COLOURS];
    pen.fillRect(x + position * width, y + side - height, width, height);
  });
}

function paintPanel({ canvas, layout, chosen }, matches, colours) {
  canvas.style.height = `${layout.height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = layout.height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const side = tileSide(layout.pitch);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.fillStyle = colours.muted;
  for (const { name, y } of layout.labels) pen.fillText(name, 0, y);
  for (const spot of layout.spots) {
    pen.globalAlpha = matches(spot.tile) ? 1 : 0.15;
    paintTile(pen, spot, side, colours);
  }
  const spot = layout.spots[chosen];
  if (!spot) return;
  Object.assign(pen, { globalAlpha: 1, strokeStyle: colours.text, lineWidth: 2 }).setLineDash([]);
  pen.strokeRect(spot.x + 1, spot.y + 1, side - 2, side - 2);
}

const searchedText = (tile) => `${tile.name} ${tile.group} ${tile.note}`;

function tileText(tile, meters) {
  const shares = tile.shares.map((share, meter) =>
    share === null || tile.empty ? "" : `${meters[meter]} ${Math.round(share * 100)}%`,
  );
  return [tile.name, tile.group, ...shares, tile.note].filter(Boolean).join(" · ");
}

// The index of the tile that a key moves to, or undefined for any other key.
function tileAfterKey(spots, chosen, key) {
  const from = spots[chosen] ?? { x: 0, y: -1 };
  const below = spots.find((spot) => spot.y > from.y);
  const moves = {
    ArrowLeft: Math.max(chosen - 1, 0),
    ArrowRight: Math.min(chosen + 1, spots.length - 1),
    ArrowUp: Math.max(spots.findLastIndex((spot) => spot.y < from.y && spot.x <= from.x), 0),
    ArrowDown: below ? spots.findLastIndex((spot) => spot.y === below.y && spot.x <= from.x) : chosen,
    Home: 0,
    End: spots.length - 1,
  };
  return moves[key];
}

function drawTileMap(data, section, { team }) {
  const hint = team ? `Planned nodes fade if they run no pod of ${team.name}.` : "";
  const readout = status("readout", `Point at a node, or use the arrow keys, for its details. ${hint}`);
  const panels = data.panels.map(([name, tiles]) => {
    const canvas = Object.assign(element("canvas"), { tabIndex: 0, role: "img" });
    canvas.ariaLabel = `${name}. The arrow keys move between nodes.`;
    return { name, canvas, tiles, chosen: -1 };
  });
  const most = Math.max(...panels.map(({ tiles }) => tiles.length));
  const hostsTeam = (tile) => !team || !tile.teams || tile.teams.includes(team.name);
  let matches = hostsTeam;
  let colours;

  function draw() {
    colours = palette();
    const width = panels[0].canvas.clientWidth;
    for (const panel of panels) {
      panel.layout = layOutTiles(panel.tiles, tilePitch(most, width), width);
      paintPanel(panel, matches, colours);
    }
  }

  // The same node is marked in every panel, to show what became of it.
  function choose(panel, index) {
    const tile = panel.layout.spots[index]?.tile;
    if (!tile || index === panel.chosen) return;
    readout.textContent = tileText(tile, data.meters);
    for (const each of panels) {
      const namesake = each.layout.spots.findIndex((spot) => spot.tile.name === tile.name);
      each.chosen = each === panel ? index : namesake;
      paintPanel(each, matches, colours);
    }
  }

  for (const panel of panels) {
    const point = ({ offsetX, offsetY }) => {
      const { spots, pitch } = panel.layout;
      const within = (distance) => distance >= 0 && distance < pitch;
      choose(panel, spots.findIndex(({ x, y }) => within(offsetX - x) && within(offsetY - y)));
    };
    panel.canvas.addEventListener("pointermove", point);
    panel.canvas.addEventListener("pointerdown", point);
    panel.canvas.addEventListener("pointerenter", () => (panel.chosen = -1));
    panel.canvas.addEventListener("keydown", (event) => {
      const index = tileAfterKey(panel.layout.spots, panel.chosen, event.key);
      if (index === undefined) return;
      event.preventDefault();
      choose(panel, index);
    });
  }
  onSearch(section, (test) => {
    matches = (tile) => hostsTeam(tile) && test(searchedText(tile));
    const found = panels.flatMap(({ tiles }) => tiles).filter(matches);
    const names = new Set(found.map((tile) => tile.name));
    readout.textContent =
      names.size === 1 ? tileText(found[0], data.meters) : `${countText(names.size)} nodes match.`;
    draw();
  });
  onWidth(panels[0].canvas, draw);
  const keys = data.meters.map((meter, index) => {
    if (panels.every(({ tiles }) => tiles.every(({ shares }) => shares[index] === null))) return "";
    const swatch = element("i", "swatch");
    swatch.style.color = `var(--series-${index % SERIES_COLOURS})`;
    return element("li", "", swatch, meter);
  });
  const titled = panels.map(({ name, canvas }) => element("div", "", element("h3", "", name), canvas));
  const drawing = Object.assign(element("div", "panels", ...titled), { repaint: draw });
  return [element("div", "card padded", element("ul", "legend", ...keys), readout, drawing)];
}
