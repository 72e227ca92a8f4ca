// Small charts of usage by day against levels. A level is [name, value, isNew, isLimit].

const GALLERY_PAGE = 9;

const amountText = (value) => (value >= 100 ? countText(Math.round(value)) : Number(value.toPrecision(3)));

const levelStyle = ([, , isNew, isLimit]) => `${isNew ? "new" : "old"} ${isLimit ? "limit" : "request"}`;

function trackDrawing(track, levels) {
  const days = Math.max(track.peak.length, track.mean.length, 1);
  const top = 1.06 * Math.max(...track.peak, ...track.mean, ...levels.map(([, value]) => value), 0);
  const heightOf = (value) => (100 * value) / (top || 1);
  const drawing = svgElement("svg", {
    viewBox: `0 0 ${days} 100`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  for (const series of ["peak", "mean"]) {
    track[series].forEach((value, day) => {
      if (value === null || value < 0) return;
      const height = heightOf(value);
      const bar = { class: series, x: day + 0.1, y: 100 - height, width: 0.8, height };
      drawing.append(svgElement("rect", bar));
    });
  }
  for (const level of levels) {
    const y = 100 - heightOf(level[1]);
    drawing.append(svgElement("line", { class: levelStyle(level), x1: 0, x2: days, y1: y, y2: y }));
  }
  return drawing;
}

function trackFigure(track) {
  const levels = track.levels.filter(([, value]) => value !== null);
  const known = (values) => values.filter((value) => value !== null);
  const [peaks, means] = [known(track.peak), known(track.mean)];
  const entry = (style, name, value) =>
    element("li", "", element("i", style), `${name} ${amountText(value)}`);
  const entries = levels.map((level) => entry(`rule ${levelStyle(level)}`, level[0], level[1]));
  if (peaks.length) entries.push(entry("swatch peak", "peak", Math.max(...peaks)));
  if (means.length) {
    entries.push(entry("swatch mean", "mean", means.reduce((a, b) => a + b) / means.length));
  }
  const legend = element("ul", "legend", ...entries);
  const label = element("p", "muted", `${track.label}, in ${track.unit}`);
  return element("div", "", label, trackDrawing(track, levels), legend);
}

function drawGallery({ items }, section, view) {
  const gallery = element("div", "gallery");
  const card = ({ name, workload, tracks }) => {
    const title = element("h3", "", workload && !view.still ? link({ workload }, name) : name);
    return element("article", "card", title, element("div", "tracks", ...tracks.map(trackFigure)));
  };
  const fill = (page) => gallery.replaceChildren(...page.map(card));
  if (view.still) {
    fill(items);
    return [gallery];
  }
  const [pager, show] = paged(GALLERY_PAGE, items.length, fill);
  if (items.length > GALLERY_PAGE) {
    onSearch(section, (matches) => show(items.filter(({ name }) => matches(name))));
  }
  show(items);
  return [gallery, pager];
}
