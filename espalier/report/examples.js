// The confusion matrix, and the examples that a click shows. `examples.py` writes the data.
// Names come from users' files, so they enter the page only as text.
"use strict";

const NOTHING = -1;
const HIT = 0;
const MOST_ROWS = 20;
const MOST_EXAMPLES = 60;
const MOST_CONFUSIONS = 8;

const data = JSON.parse(document.querySelector("#example-data").textContent);
const cells = data.cells.map(([kind, truth, prediction, count, examples]) => (
  { kind, truth, prediction, count, examples }
));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function total(someCells) {
  return someCells.reduce((sum, cell) => sum + cell.count, 0);
}

// The examples.

function showExamples(title, someCells) {
  const examples = someCells
    .toSorted((first, second) => (first.kind === HIT) - (second.kind === HIT) || second.count - first.count)
    .flatMap(cell => cell.examples.map(([caption, picture], rank) => ({ caption, picture, rank })))
    .sort((first, second) => !first.picture - !second.picture || first.rank - second.rank)
    .slice(0, MOST_EXAMPLES);
  const figures = examples.filter(example => example.picture).map(({ caption, picture }) => (
    element("figure", {}, element("img", { src: picture, alt: "" }), element("figcaption", {}, caption))
  ));
  const lines = examples.filter(example => !example.picture).map(example => element("li", {}, example.caption));

  const dialog = document.querySelector("#examples");
  dialog.querySelector("h2").textContent = `${title}: ${examples.length} of ${total(someCells).toLocaleString("en")}`;
  dialog.querySelector(".small").replaceChildren(...figures);
  dialog.querySelector("ul").replaceChildren(...lines);
  dialog.querySelector("#without-pictures").hidden = !lines.length;
  dialog.showModal();
}

function isSelected(cell, { kinds, label }) {
  const hasLabel = label === undefined || cell.truth === label || cell.prediction === label;
  return hasLabel && (kinds === undefined || kinds.includes(cell.kind));
}

for (const button of document.querySelectorAll("[data-selection]")) {
  const selection = JSON.parse(button.dataset.selection);
  button.onclick = () => showExamples(button.textContent, cells.filter(cell => isSelected(cell, selection)));
}

// The matrix.

function labelsOf(group) {
  return group.members ? group.members.flatMap(labelsOf) : [group.label];
}

// The group's members. The smallest of them are opened in turn, for as long as their own members fit.
function unfolded(group) {
  const rows = [...group.members ?? [group]];
  while (true) {
    const [smallest] = rows
      .filter(row => row.members && rows.length + row.members.length - 1 <= MOST_ROWS)
      .sort((first, second) => labelsOf(first).length - labelsOf(second).length);
    if (!smallest) return rows;
    rows.splice(rows.indexOf(smallest), 1, ...smallest.members);
  }
}

// `trail` leads from all classes down to the group to show.
function showMatrix(trail) {
  const groups = unfolded(trail.at(-1));
  const places = new Map(groups.flatMap((group, place) => labelsOf(group).map(label => [label, place])));
  const outside = groups.length;
  if (trail.length > 1) groups.push({ name: "other classes" });
  places.set(NOTHING, groups.length);
  groups.push({ name: "background" });

  const grid = groups.map(() => groups.map(() => []));
  for (const cell of cells) {
    grid[places.get(cell.truth) ?? outside][places.get(cell.prediction) ?? outside].push(cell);
  }

  const heading = (group, scope) => {
    const name = group.members ? `${group.name} (${labelsOf(group).length})` : group.name;
    const action = group.members ? { onclick: () => showMatrix([...trail, group]) } : {};
    return element("th", { scope, title: name }, element(group.members ? "button" : "span", action, name));
  };
  const rows = groups.map((truth, row) => {
    const rowTotal = total(grid[row].flat());
    const entries = groups.map((prediction, column) => (
      matrixEntry(`${truth.name}, predicted as ${prediction.name}`, grid[row][column], rowTotal, row === column)
    ));
    return element("tr", {}, heading(truth, "row"), ...entries);
  });
  const header = element("tr", {}, element("td"), ...groups.map(group => heading(group, "col")));
  document.querySelector("#matrix").replaceChildren(header, ...rows);

  const steps = trail.map((group, depth) => (
    element("button", { onclick: () => showMatrix(trail.slice(0, depth + 1)) }, group.name)
  ));
  document.querySelector("#trail").replaceChildren(...trail.length > 1 ? steps : []);
}

function matrixEntry(title, someCells, rowTotal, isOnDiagonal) {
  const count = total(someCells);
  if (!count) return element("td");
  const button = element("button", { title, onclick: () => showExamples(title, someCells) }, count);
  const hue = isOnDiagonal ? 145 : 15;
  const lightness = 98 - 38 * Math.sqrt(count / rowTotal);
  return element("td", { style: `background: hsl(${hue} 65% ${lightness}%)` }, button);
}

// Folding hides these, so they are listed too.
function showCommonestConfusions() {
  const buttons = cells
    .filter(cell => cell.truth !== cell.prediction && cell.truth !== NOTHING && cell.prediction !== NOTHING)
    .sort((first, second) => second.count - first.count)
    .slice(0, MOST_CONFUSIONS)
    .map(cell => {
      const title = `${data.classes[cell.truth]} as ${data.classes[cell.prediction]}`;
      return element("button", { onclick: () => showExamples(title, [cell]) }, `${title} (${cell.count})`);
    });
  if (buttons.length) document.querySelector("#confusions").append("Most often confused:", ...buttons);
}

if (data.matrix) {
  showMatrix([data.matrix]);
  showCommonestConfusions();
}
