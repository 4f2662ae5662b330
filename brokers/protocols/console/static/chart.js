// Throughput over time.

import { h, setChildren, svg } from "./dom.js";
import { byteRate, clock, recordRate } from "./format.js";
import { card, empty, legend, silence } from "./widgets.js";

const STEPS_MIN = 12;
const HEIGHT = 100;

export function throughputCharts(data) {
  return [
    silence(data.silent_brokers),
    h(
      "div.pair",
      {},
      chart("Bytes", data, { produced: 0, consumed: 2 }, byteRate, 1024),
      chart("Records", data, { produced: 1, consumed: 3 }, recordRate, 1000),
    ),
  ];
}

/** `columns` says where each line's number is in a step. */
function chart(title, { steps, step_seconds, end_ms }, columns, format, base) {
  if (!steps.length) return card(title, null, empty("The first figures come in a few seconds."));
  const lines = Object.entries(columns).map(([name, at]) => [name, steps.map((step) => step[at])]);
  const top = roundedUp(Math.max(...lines.flatMap(([, values]) => values)), base);
  const width = Math.max(steps.length, STEPS_MIN) - 1;
  const firstX = width - (steps.length - 1);
  const timeAt = (x) => clock(end_ms - (width - x) * step_seconds * 1000);

  // It looks its parts up, since a redraw gives these handlers to the elements on the page.
  function point(within, x) {
    const at = x === null ? steps.length - 1 : x - firstX;
    const entries = lines.map(([name, values]) => [name, `${name} `, h("b", {}, format(values[at]))]);
    const shown = legend(...entries);
    if (x !== null) shown.prepend(h("span", {}, timeAt(x)));
    setChildren(within.querySelector(".readout"), shown);
    within.querySelector(".cursor").setAttribute("d", x === null ? "" : `M${x} 0V${HEIGHT}`);
  }

  function pointermove({ clientX, currentTarget }) {
    const box = currentTarget.getBoundingClientRect();
    const x = Math.round(((clientX - box.left) / box.width) * width);
    point(currentTarget.closest(".card"), Math.min(Math.max(x, firstX), width));
  }

  function draw([name, values]) {
    const points = values.map((value, at) => `${firstX + at},${HEIGHT * (1 - value / top)}`);
    return [
      svg(`polygon.area.${name}`, { points: `${firstX},${HEIGHT} ${points.join(" ")} ${width},${HEIGHT}` }),
      svg(`polyline.line.${name}`, { points: points.join(" ") }),
    ];
  }

  const picture = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} a second, produced and consumed`,
      pointermove,
      pointerleave: ({ currentTarget }) => point(currentTarget.closest(".card"), null),
    },
    [0, HEIGHT / 2, HEIGHT].map((y) => svg("path.grid", { d: `M0 ${y}H${width}` })),
    lines.toReversed().map(draw),
    svg("path.cursor"),
  );
  const left = axis("y", [top, top / 2, 0].map(format));
  const bottom = axis("x", [0, width / 2, width].map(timeAt));
  const whole = card(title, h("div.readout"), h("div.chart", {}, left, picture, bottom));
  point(whole, null);
  return whole;
}

export function axis(direction, labels) {
  return h(`div.axis.${direction}`, {}, labels.map((label) => h("span", {}, label)));
}

/** To a number that is still round when it is halved. */
function roundedUp(value, base) {
  if (value <= 2) return 2;
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const tens = 10 ** Math.floor(Math.log10(value / unit));
  const lead = [1, 2, 3, 4, 6, 8].find((each) => each * tens * unit >= value) ?? 10;
  return Math.min(lead * tens, base) * unit;
}
