// Draws what charts.py describes. Until then, and wherever scripts do not run, a picture stands in.
(async (library) => {
  const MOST_READINGS = 600;
  const MOST_LINES = 14;

  // Plotly reads tags in its labels, and a name from the user must stay text.
  const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const number = (x) => String(+x.toPrecision(6));
  const faded = (colour, opacity) => colour + Math.round(255 * Math.min(opacity, 1)).toString(16).padStart(2, "0");

  // Between the points of a curve along steps or seconds, it is read off the line that joins them.
  function reading({ x, y, low, high, text }, at, isContinuous) {
    const i = x.findIndex((each) => each >= at);
    const isBetween = x[i] !== at;
    if (i < 0 || (isBetween && (i === 0 || !isContinuous))) return null;
    const read = (values) => {
      if (!values || values[i] === null || !isBetween) return values?.[i] ?? null;
      return values[i] + ((values[i - 1] - values[i]) * (x[i] - at)) / (x[i] - x[i - 1]);
    };
    const [value, bottom, top] = [y, low, high].map(read);
    if (!y) return bottom === null ? null : `${number(bottom)} to ${number(top)}`;
    if (value === null) return null;
    return text ? plain(text[i]) : number(value) + (bottom === null ? "" : ` [${number(bottom)}, ${number(top)}]`);
  }

  // One unseen trace answers the pointer for all, since arms have their points in different places.
  function readout(panel, shown, keys) {
    const read = shown.filter(({ style }) => !["cloud", "crosses", "branches"].includes(style));
    const x = [...new Set(read.flatMap((series) => series.x))].sort((a, b) => a - b);
    const sparse = x.filter((_, i) => i % Math.ceil(x.length / MOST_READINGS) === 0 || i === x.length - 1);
    const describe = (at) => {
      const lines = read.flatMap((series) => {
        const [key, text] = [keys[series.key], reading(series, at, panel.continuous)];
        const mark = `<span style="color: ${faded(key.colour, 1.3 * key.shade || 1)}">■</span>`;
        return text === null ? [] : [`${mark} ${plain(series.name ?? key.name)}: ${text}`];
      });
      if (lines.length > MOST_LINES) lines.splice(MOST_LINES, Infinity, "… switch some off to read the others");
      return [`<b>${plain(panel.xTitle)}: ${at.toLocaleString("en", { maximumSignificantDigits: at % 1 ? 4 : 15 })}</b>`, ...lines].join("<br>");
    };
    const unseen = { y: sparse.map(() => 0.8), yaxis: "y2", mode: "markers", opacity: 0 };
    return { x: sparse, text: sparse.map(describe), hoverinfo: "text", ...unseen };
  }

  // Edges of its own colour tell whose a band is, where several overlap.
  function band({ x, y, low, high, style }, key) {
    const line = { color: faded(key.colour, 0.45), width: y ? 0.7 : 0, shape: style === "steps" ? "hvh" : "linear" };
    const edge = { x, mode: "lines", line, connectgaps: true };
    return [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: faded(key.colour, key.shade || 0.07) }];
  }

  function line(series, key) {
    const { x, y, low, high, style } = series;
    const color = key.colour;
    const isLonely = (value, i) => value !== null && (y[i - 1] ?? null) === null && (y[i + 1] ?? null) === null;
    const joined = {
      mode: "lines+markers",
      line: { color, width: 2, dash: key.dash },
      marker: { color, size: y.map((value, i) => (isLonely(value, i) ? 7 : 0)), opacity: 1 },
    };
    const error = low && { array: high.map((top, i) => top && top - y[i]), color, thickness: 1, width: 0 };
    const styles = {
      line: joined,
      steps: { ...joined, line: { ...joined.line, shape: "hvh" } },
      dotted: { ...joined, line: { color, width: 1.5, dash: "dot" } },
      branches: { mode: "lines", line: { color, width: 1.4 } },
      dots: { mode: "markers", marker: { color, size: x.length > 40 ? 4 : 7 }, error_y: error },
      cloud: { mode: "markers", marker: { color, size: x.length > 600 ? 3 : 6, opacity: 0.35 } },
      crosses: { mode: "markers", marker: { color, size: 7, symbol: "x" } },
      bars: { type: "bar", marker: { color } },
    };
    return { x, y, ...styles[style] };
  }

  // The lines decide it: the bands of a few seeds would flatten them.
  function range(shown, fit) {
    const values = [...fit, ...shown.flatMap((series) => series.y ?? [])].filter((y) => y !== null);
    if (!values.length) return [0, 1];
    const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
    const margin = 0.08 * (most - least || Math.abs(most) || 1);
    return [least - margin, most + margin];
  }

  function layout(panel, shown) {
    const axis = (title) => ({
      title: { text: plain(title), standoff: 8 },
      automargin: true,
      gridcolor: "#eceef1",
      linecolor: "#6b7280",
      zeroline: false,
    });
    const isShort = panel.xTitle === "Generation" && shown.every(({ x }) => x.every((each) => each < 10));
    const across = { type: "line", xref: "paper", x0: 0, x1: 1, line: { width: 1, dash: "dot", color: "#333" } };
    const down = { type: "line", yref: "paper", y0: 0, y1: 1, line: { ...across.line, dash: "dash" } };
    return {
      margin: { l: 50, r: 12, t: 8, b: 40 },
      font: { family: "system-ui, sans-serif", color: "#1f2430" },
      showlegend: false,
      barmode: "stack",
      hovermode: "x",
      hoverdistance: -1,
      hoverlabel: { bgcolor: "#fff", bordercolor: "#6b7280", font: { color: "#1f2430" }, align: "left" },
      xaxis: {
        ...axis(panel.xTitle),
        dtick: isShort ? 1 : undefined,
        showspikes: true,
        spikemode: "across",
        spikethickness: 1,
        spikecolor: "#6b7280",
      },
      yaxis: {
        ...axis(panel.yTitle),
        range: panel.range?.slice() ?? range(shown, panel.fit),
        tickvals: panel.ticks?.[0],
        ticktext: panel.ticks?.[1].map(plain),
      },
      yaxis2: { overlaying: "y", range: [0, 1], fixedrange: true, visible: false },
      shapes: [
        ...panel.bounds.map((y) => ({ ...across, y0: y, y1: y })),
        ...panel.marks.map((x) => ({ ...down, x0: x, x1: x })),
      ],
    };
  }

  function draw(figure, { keys, panels }) {
    const chosen = new FormData(figure.querySelector("form"));
    const on = new Set(chosen.getAll("key").map(Number));
    const view = chosen.get("view")?.split(",").map((index) => panels[index]) ?? panels;
    const grid = figure.querySelector(".panels");
    grid.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    const plots = view.map(() => document.createElement("div"));
    grid.replaceChildren(
      ...view.map((panel, index) => {
        const cell = document.createElement("div");
        cell.append(Object.assign(document.createElement("h4"), { textContent: panel.title }), plots[index]);
        return cell;
      }),
    );
    view.forEach((panel, index) => {
      const shown = panel.series.filter((series) => on.has(series.key));
      const isShaded = ({ low, y, style }) => low && style !== "dots" && (!y || chosen.has("bands"));
      const traces = [
        ...shown.filter(isShaded).flatMap((series) => band(series, keys[series.key])),
        ...shown.filter((series) => series.y).map((series) => line(series, keys[series.key])),
      ].map((trace) => ({ ...trace, hoverinfo: "skip" }));
      const settings = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" };
      Plotly.newPlot(plots[index], [...traces, readout(panel, shown, keys)], layout(panel, shown), settings);
    });
  }

  const letters = atob(library);
  const packed = new Blob([new Uint8Array(letters.length).map((_, i) => letters.charCodeAt(i))]);
  const source = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));

  // Each is drawn as it comes near the screen, so that a long page opens as fast as a short one.
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        const chart = JSON.parse(target.querySelector("script").textContent);
        target.classList.add("drawn");
        target.addEventListener("change", () => draw(target, chart));
        draw(target, chart);
      }
    },
    { rootMargin: "1000px" },
  );
  document.querySelectorAll("figure:has(.chart)").forEach((figure) => observer.observe(figure));
  // What follows is plotly.js (MIT licence, © Plotly, Inc.), compressed with gzip.
})("{{ library | safe }}");
