import { el, keyed } from "./dom.js";
import { clock, count, seconds, whole } from "./format.js";

// worldSizes draws an elastic run's size over time: a bar for each size, as wide as it has lasted.
export function worldSizes(status) {
  const sizes = status.world_sizes ?? [];
  if (!status.min_executors || !sizes.length) return null;
  const most = Math.max(...sizes.map((size) => size.ranks));
  const words = (size) => `${count(size.ranks, "rank")} on ${count(size.executors, "executor")}`;
  const bar = (size, i) => {
    const title = `${words(size)}, from step ${whole(size.step)} at ${clock(size.from)}`;
    const node = el(".size", keyed(size.from), { title, role: "img", ariaLabel: title }, el("span", size.ranks));
    node.style.flexGrow = Math.max(1, seconds(sizes[i + 1]?.from ?? status.updated) - seconds(size.from));
    node.style.height = `${(100 * size.ranks) / most}%`;
    return node;
  };
  return [el(".row", el("h2", "World size"), el("span.faint", words(sizes.at(-1)))), el(".sizes", sizes.map(bar))];
}
