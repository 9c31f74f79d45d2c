// The Raft groups: their leaders, their members, and how far each member lags.

import { get, repeat } from "../api.js";
import { $, classes, html, notice, pill, quiet, render, reporting, table, text } from "../dom.js";
import { short, size, whole } from "../format.js";

const COLUMNS = [
  ["Group"], ["State"], ["Leader"], ["Voters", "number"], ["Members"],
  ...["Lag", "Size", "Epoch"].map((name) => [name, "number"]),
];

export function groupsView() {
  const view = $("#groups");

  async function refresh(signal) {
    const results = $(".results", view);
    const { count, rows } = await get("groups", {}, signal).catch((error) => {
      render(results, null, () => []); // the last answer may no longer be true
      throw error;
    });
    render(results, [count, rows], () => count
      ? [groupTable(rows), count > rows.length && quiet(`These are the first ${rows.length} of ${whole(count)}.`)]
      : notice("There is no Raft group, as in a network that was made ", html("code", {}, "--live-only"), "."));
  }

  return { enter: (signal) => repeat(2, signal, () => reporting(view, () => refresh(signal))) };
}

export const groupTable = (groups) => table(COLUMNS, groups.map(row));

function row(group) {
  const voters = group.members.filter((each) => each.role !== "learner");
  const sound = voters.filter((each) => each.state === "sound");
  const lags = group.members.map((each) => each.lag).filter((lag) => lag !== null);
  return [
    text(group.name),
    state(group),
    group.leader && html("span", { class: "chip", title: group.leader }, short(group.leader)),
    `${sound.length} of ${Math.max(voters.length, group.wanted)}`,
    html("div", { class: "chips" }, group.members.map(member)),
    lags.length > 0 && whole(Math.max(...lags)),
    size(group.size),
    whole(group.epoch),
  ];
}

function state(group) {
  if (!group.has_majority) return pill("no majority", "bad");
  if (!group.leader) return pill("no leader", "warn");
  return group.ok ? pill("ok", "good") : pill("lacks voters", "warn");
}

function member({ id, role, state, lag }) {
  const notes = [role === "learner" && role, state !== "sound" && state, lag && `${whole(lag)} behind`];
  const tone = state !== "sound" ? "bad" : role === "leader" && "good";
  const label = [short(id), ...notes.filter(Boolean)].join(" · ");
  return html("span", { class: classes("chip", tone), title: `${id}, ${role}` }, label);
}
