// The controls of a page. They stay hidden without this script, and all else works without it.
// Recorded text is only ever read here, and never put into the page.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const plain = text => text.normalize().toLowerCase().replace(/\s+/g, " ");

function setUpFolds() {
  for (const button of all("[data-open]")) {
    button.addEventListener("click", () => {
      for (const fold of all("details")) fold.open = button.dataset.open === "true";
    });
  }
}

// What a search reads: the users' text, without the labels that every case has.
const SEARCHED = "summary .path, .failure, .message, .text, .payloads pre";

function setUpFilters() {
  const [search, result, tool, count, nothing] = ["search", "result", "tool", "count", "nothing"]
    .map(id => document.getElementById(id));
  const cases = all("#cases .entry").map(entry => ({ entry, tools: entry.dataset.tools.split(" ") }));
  const textOf = it => it.text ??= all(SEARCHED, it.entry).map(part => plain(part.textContent)).join("\n");

  function filter() {
    const phrase = plain(search.value).trim();
    let shown = 0;
    for (const it of cases) {
      const matches = (!result.value || it.entry.dataset.result === result.value)
        && (!tool.value || it.tools.includes(tool.value))
        && (!phrase || textOf(it).includes(phrase));
      if (it.entry.hidden === matches) it.entry.hidden = !matches;
      if (matches) shown += 1;
    }
    count.textContent = shown.toLocaleString("en");
    nothing.hidden = shown > 0;
  }

  function showOnly(outcome) {
    search.value = tool.value = "";
    result.value = outcome;
    filter();
  }

  // A link must not lead to a case that is filtered out or folded.
  function reveal(hash) {
    const entry = document.getElementById(hash.slice(1))?.closest(".entry");
    if (!entry) return;
    if (entry.hidden) showOnly("");
    entry.open = true;
  }

  for (const control of [search, result, tool]) control.addEventListener("input", filter);
  document.addEventListener("click", event => {
    const link = event.target.closest("a");
    if (link?.dataset.result) showOnly(link.dataset.result);
    else if (link) reveal(link.hash);
  });
  reveal(location.hash);
}

setUpFolds();
if (document.getElementById("cases")) setUpFilters();
for (const controls of all(".controls")) controls.hidden = false;
