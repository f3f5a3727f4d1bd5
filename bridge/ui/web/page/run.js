import { call } from "./api.js";
import { cause, el, figure, fill, key, pill, records, withCode } from "./dom.js";
import { executorGrid } from "./executors.js";
import { bytes, clock, count, duration, number, seconds, whole } from "./format.js";
import { Log } from "./log.js";
import { nonFinite, runPictures } from "./metrics.js";
import { arrange } from "./patch.js";
import { PlotGrid } from "./plot.js";
import { Stacks } from "./stacks.js";
import { windowTable } from "./tables.js";
import { worldSizes } from "./world.js";

const activities = { queue: "queue", start: "start", training: "training", saving: "saving", lost: "lost work" };
const mostCheckpoints = 100;

// A driver stores its status every five seconds. While it does, it is alive, even if a firewall hides it.
const silentAfter = 15;

// runView shows one run, and returns the function that refreshes it.
export function runView(view, name, run) {
  const address = ["jobs", name, "runs", run];
  const top = el(".stack");
  const progress = el(".stack");
  const plots = new PlotGrid(170);
  const plotHead = el(".row");
  const plotCard = el(".card", plotHead, plots.node);
  const tables = el(".stack");
  const stacks = new Stacks([...address, "stacks"], refresh);
  const log = new Log([...address, "logs"]);

  async function refresh() {
    const answer = await call(address);
    const { status, history } = answer;
    arrange(view, [top, progress, plotCard, tables, stacks.node, log.node]);
    const silence = seconds(answer.now) - seconds(status.updated);
    const live = ["starting", "running"].includes(status.state);
    const heard = live && (answer.driver_answers || silence < silentAfter);
    if (answer.status_error) {
      fill(top, unreadable(status, answer.status_error));
      fill(progress);
      fill(tables);
    } else {
      fill(top, title(status, heard), troubles(answer, silence), figures(status, heard));
      const cards = [timeline(status.timeline), worldSizes(status), executorGrid(status, heard)];
      fill(progress, cards.filter(Boolean).map((card) => el(".card", card)));
      fill(tables, windows(status), checkpoints(status));
    }
    const pictures = runPictures(history);
    fill(plotHead, el("h2", "Metrics"), plotLegend(pictures, answer.history_error));
    plots.show(pictures);
    stacks.show(history, status.state === "running" && answer.driver_answers);
    await log.refresh(status);
  }
  return refresh;
}

function plotLegend(pictures, error) {
  if (error) return el("span.problem", `They cannot be read: ${error}`);
  if (pictures.length) return [key("training", "checkpoint"), key("lost", "restart")];
  return el("span.faint", withCode("None reported. `torchwick.report(loss=loss)` in the script puts plots here."));
}

const unreadable = (status, error) => [
  el(".row", el("h1", status.name), pill("unreadable")),
  cause({
    message: "This run's status cannot be read",
    cause: error,
    remedy: "Its log below may say how it ended. Its checkpoints do not depend on the status.",
  }),
];

function title(status, heard) {
  const sparkUI = status.driver?.spark_ui ?? "";
  return el(
    ".row",
    el("h1", status.name),
    pill(status.state),
    status.state !== "lost" && el("span.faint", status.waiting),
    el("span.faint.mono.push", status.application_id),
    heard && /^https?:\/\//.test(sparkUI) && el("a", { href: sparkUI, target: "_blank" }, "Spark UI ↗"),
  );
}

function troubles({ status, history, driver_answers: driverAnswers }, silence) {
  const live = ["starting", "running"].includes(status.state);
  const warning = (message, more) => cause({ message, ...more }, "rejected");
  const diverged = Object.entries(history.series)
    .map(([name, { points }]) => [name, nonFinite(points ?? [])])
    .filter(([, when]) => when)
    .map(([name, when]) => `${name}: ${when}`);
  return [
    status.failure && cause({ ...status.failure, remedy: status.failure.remedy ?? nextStep(status) }),
    status.state === "lost" &&
      cause({
        message: `The driver has vanished: its last word is ${duration(silence)} old`,
        remedy:
          `YARN may yet start another. If not, \`torchwick kill ${status.run}\` closes the run, and ` +
          (status.planned_windows ? "the next `torchwick hourly`" : `\`submit --resume=${status.run}\``) +
          " continues from its last checkpoint.",
      }),
    live &&
      status.driver &&
      !driverAnswers &&
      warning("The driver does not answer", { cause: `This is the status that it stored ${duration(silence)} ago.` }),
    live && status.store_error && warning("The store fails, and training goes on", { cause: status.store_error }),
    diverged.length > 0 &&
      warning("The script has reported values that are not finite", { cause: diverged.join("; ") }),
  ];
}

// nextStep is the remedy for a script's exception in a run of an older release, which has stored none.
function nextStep({ failure, checkpoints, planned_windows: planned, run }) {
  if (!failure.origin) return "";
  const mend = `Correct the error, \`${failure.origin}\`.`;
  if (planned) return `${mend} The next \`torchwick hourly\` then trains the window again.`;
  return checkpoints.length ? `${mend} Then \`torchwick submit --resume=${run}\` continues the training.` : mend;
}

function figures(status, heard) {
  const ranks = status.executors.flatMap((executor) => executor.ranks);
  const spent = status.timeline?.seconds ?? {};
  const total = Object.values(spent).reduce((a, b) => a + b, 0);
  return el(
    ".card",
    el(
      ".figures",
      figure(whole(ranks.reduce((step, rank) => Math.max(step, rank.step), 0)), "step"),
      heard && figure(number(ranks.find((rank) => rank.rank === 0)?.rate ?? 0), "steps a second"),
      figure(duration(seconds(status.updated) - seconds(status.submitted)), `since ${clock(status.submitted)}`),
      total > 0 && figure(`${Math.round((100 * (spent.training ?? 0)) / total)}%`, "useful time"),
      figure(status.restarts, "restarts", status.restarts ? "rejected" : ""),
      figure(status.commits?.count ?? status.checkpoints.length, "checkpoints"),
    ),
    stepTime(ranks),
    survived(status).map((failure) => el("p.faint", `Survived at step ${failure.step}: ${failure.message}`)),
  );
}

function stepTime(ranks) {
  const times = ranks.map((rank) => rank.step_time).filter(Boolean);
  const mean = (part) => times.reduce((sum, time) => sum + time[part], 0) / times.length;
  const total = mean("data") + mean("compute") + mean("exchange");
  const share = (part) => `${Math.round((100 * mean(part)) / total)}%`;
  return (
    total > 0 &&
    el(
      "p.step-time",
      `A step takes ${number(1000 * total)} ms: ${share("data")} waiting for data, ${share("compute")} computing, ` +
        `${share("exchange")} exchanging gradients.`,
    )
  );
}

// survived leaves out the exception that has ended the run, which an older release lists for each restart before it.
function survived({ recovered = [], failure }) {
  return recovered.filter((earlier) => !failure?.origin || earlier.origin !== failure.origin).slice(-3);
}

function timeline({ spans = [], seconds: spent = {} } = {}) {
  const pieces = spans.map(({ activity, from, to }) => {
    const took = seconds(to) - seconds(from);
    const piece = el(`.piece.${activity}`, { title: `${activities[activity]}: ${duration(took)} from ${clock(from)}` });
    piece.style.flexGrow = Math.round(took * 1000);
    return piece;
  });
  const keys = Object.entries(activities).map(([name, label]) => key(name, `${label} ${duration(spent[name] ?? 0)}`));
  return [el(".row", el("h2", "Where the time went"), keys), pieces.length > 0 && el(".timeline", pieces)];
}

function windows(status) {
  const asOfNow = (window) =>
    status.state === "lost" && window.state === "running" ? { ...window, state: "lost" } : window;
  const rows = status.windows.toReversed().map(asOfNow);
  return rows.length > 0 && el(".card", el("h2", "Windows"), windowTable(rows, { late: status.late }));
}

function checkpoints(status) {
  const short = (id) => el("span.mono", id.replace(`${status.run}-`, ""));
  const cells = (c) => [
    short(c.id),
    whole(c.step),
    bytes(c.bytes),
    // A checkpoint whose manifest is damaged has the zero time.
    seconds(c.committed) > 0 && clock(c.committed),
    c.parent ? short(c.parent) : "a cold start",
    el("span.mono.faint", c.uri),
  ];
  const newest = status.checkpoints.slice(-mostCheckpoints).toReversed();
  const rows = newest.map((c) => ({ key: c.id, cells: cells(c) }));
  const cut = status.checkpoints.length > rows.length && `, of which the newest ${rows.length} are shown`;
  const kept = rows.length ? [`${count(status.checkpoints.length, "checkpoint")} kept`, cut] : "None committed.";
  return el(
    ".card",
    el(".row", el("h2", "Checkpoints"), el("span.faint", kept)),
    records(["Checkpoint", "Step", "Size", "Committed", "Started from", "Folder…"], rows),
  );
}
