// Line charts by uPlot, and small curves in SVG.

import { h } from "./dom.js";

const HEIGHT = 150;
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
const charts = new Map(); // by container
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (contentRect.width) charts.get(target)?.setSize({ width: contentRect.width, height: HEIGHT });
  }
});

matchMedia("(prefers-color-scheme: dark)").onchange = () => {
  for (const chart of charts.values()) chart.redraw(false, true);
};

/** Draws `[xs, ...ys]` in a container, or updates the chart that is there. */
export function plot(container, data, { lines, format, tick = format, top, xTick, time = false }) {
  if (charts.has(container)) return charts.get(container).setData(data);
  const axis = { stroke: colour("--soft"), font: `11px ${getComputedStyle(document.body).fontFamily}`, ticks: { show: false } };
  const series = lines.map(({ label, hue, dash }) => ({
    label,
    dash,
    stroke: colour(hue),
    width: 2,
    points: { show: (chart) => chart.data[0].length < 3, fill: colour(hue) },
    // Without a cursor the legend gives the latest value.
    value: (chart, value, line, at) => format(at == null ? chart.data[line].at(-1) : value),
  }));
  const options = {
    width: container.clientWidth,
    height: HEIGHT,
    padding: [8, time ? 30 : 16, 0, 0], // half of the last label can lie past the axis
    cursor: { y: false, drag: { x: false } },
    legend: { markers: { stroke: (_, line) => `var(${lines[line - 1].hue})`, dash: (_, line) => (lines[line - 1].dash ? "dotted" : "solid") } },
    scales: {
      x: { time, range: (_, first, last) => [first, Math.max(last, first + 1)] },
      y: { range: (_, least, most) => [Math.min(0, least), top ?? (1.1 * Math.max(0, most) || 1)] },
    },
    axes: [
      { ...axis, size: 26, space: time ? 80 : 60, grid: { show: false }, values: (chart, xs) => xs.map((x) => xTick(x, chart)) },
      { ...axis, size: 42, space: 24, grid: { stroke: colour("--line"), width: 1 }, values: (_, ys) => ys.map(tick) },
    ],
    series: [{}, ...series],
  };
  container.replaceChildren();
  charts.set(container, new uPlot(options, data, container));
  sizes.observe(container);
}

/** Frees the charts within an element. */
export function clear(element) {
  for (const [container, chart] of charts) {
    if (!element.contains(container)) continue;
    sizes.unobserve(container);
    charts.delete(container);
    chart.destroy();
  }
}

export function extent(curves) {
  const values = curves.flatMap(({ values }) => values).filter((value) => value != null);
  return values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
}

/** One channel across the width of a full run, with axes, and with gaps where values are missing. */
export function curve({ stride, values }, [low, high], steps, mark) {
  const x = (step) => ((100 * step) / steps).toFixed(2);
  const y = (value) => (high > low ? 95 - (90 * (value - low)) / (high - low) : 50).toFixed(1);
  const line = values.map((value, i) => {
    if (value == null) return "";
    const point = `${x(i * stride + 1)} ${y(value)}`;
    return values[i - 1] == null ? `M${point}h0` : `L${point}`;
  });
  const picture = svg("svg", { class: "curve", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  picture.append(svg("rect", { width: x(Math.min(steps, values.length * stride)), height: 100 }), svg("path", { d: line.join("") }));
  if (mark) picture.append(svg("path", { class: "mark", d: `M${x(mark)} 0v100` }));
  // Enough digits to tell the two ends apart.
  const digits = Math.min(7, 3 + Math.max(0, Math.floor(Math.log10(Math.max(-low, high) / (high - low) || 1))));
  const ends = values.some((value) => value != null) ? [high, low].map((end) => h("span", String(+end.toPrecision(digits)))) : [];
  return h("span.axes", h("span.y", ends), picture, h("span.x", h("span", "0"), h("span", `step ${steps}`)));
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
