// Everything here is optional: the page holds all its figures without it. Users' text is only
// ever read from the page and put back as text, never parsed as markup.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);

function lookUp(form) {
  const situations = JSON.parse(form.dataset.situations);
  const fields = all("[data-field]", form);
  const answer = one("#answer");
  const meets = (value, bound) =>
    (bound.low === null || value > bound.low || (bound.includes_low && value === bound.low)) &&
    (bound.high === null || value < bound.high || (bound.includes_high && value === bound.high));

  function show(state, ...nodes) {
    answer.dataset.state = state;
    answer.replaceChildren(one(`#answer-${state}`).content.cloneNode(true), ...nodes);
  }

  function copyOfCard(number) {
    const card = one(`#cluster-${number}`).cloneNode(true);
    card.removeAttribute("id");
    card.hidden = false;
    return card;
  }

  function update() {
    const values = fields.map(field => (field.value === "" ? null : Number(field.value)));
    if (values.every(value => value === null)) return show("empty");
    const broken = limits => limits.filter(l => values[l.field] !== null && !meets(values[l.field], l));
    const lacking = each => each.wording.filter(l => l.is_required && values[l.field] === null);
    const fitting = situations.filter(each => !broken(each.wording).length);
    const possible = fitting.filter(each => !broken(each.ranges).length);
    const found = new Set(possible.filter(each => !lacking(each).length).map(each => each.number));
    if (found.size) return show(found.size > 1 ? "several" : "found", ...[...found].map(copyOfCard));

    const named = possible.length ? possible.flatMap(lacking) : fitting.flatMap(e => broken(e.ranges));
    const beyond = document.createElement("ul");
    for (const row of possible.length ? [] : all("#beyond [data-bound]")) {
      const limit = JSON.parse(row.dataset.bound);
      if (values[limit.field] !== null && meets(values[limit.field], limit)) {
        beyond.append(row.cloneNode(true));
      }
    }
    show(possible.length ? "incomplete" : fitting.length ? "outside" : "uncovered", beyond);
    all(".nearest", answer).forEach(link => { link.href = `#cluster-${fitting[0].number}`; });
    const labels = new Set(named.map(limit => fields[limit.field].dataset.field));
    all(".fields", answer).forEach(part => { part.textContent = [...labels].join(", "); });
  }

  form.addEventListener("input", update);
  form.addEventListener("reset", () => show("empty"));
  form.addEventListener("submit", event => event.preventDefault());
  update();
}

function sortAndFilter(form) {
  const list = one("#cards");
  const cards = all(".card", list);
  const {order, words} = form.elements;
  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("input", () => {
    const key = card => Number(card.dataset[order.value] ?? -1);
    const wanted = words.value.toLowerCase().split(/\s+/);
    list.append(...[...cards].sort((first, second) => key(second) - key(first)));
    for (const card of cards) {
      const text = all(".searched", card).map(part => part.textContent).join(" ").toLowerCase();
      card.hidden = !wanted.every(word => text.includes(word));
    }
    one("output", form).value = `${cards.filter(card => !card.hidden).length} of ${cards.length}`;
  });
}

// A plot is one stop for the Tab key, and the arrow keys move between its points.
function explore(figure) {
  const spots = all(".spot", figure);
  const slider = one("input[type=range]", figure);
  const picker = one(".site-picker", figure.closest("section"));
  const read = spot => { one(".readout", figure).value = spot ? spot.title : ""; };

  function pick(spot) {
    for (const each of spots) {
      each.classList.toggle("picked", each === spot);
      each.tabIndex = each === (spot ?? spots[0]) ? 0 : -1;
    }
    if (slider && spot) {
      slider.value = spots.indexOf(spot);
      slider.setAttribute("aria-valuetext", spot.title);
    }
    read(spot);
  }

  spots.forEach((spot, index) => {
    spot.addEventListener("mouseenter", () => read(spot));
    spot.addEventListener("mouseleave", () => read(one(".picked", figure)));
    spot.addEventListener("click", () => spot.focus());
    spot.addEventListener("focus", () => {
      pick(spot);
      if (!picker) return;
      picker.value = spot.dataset.key;
      picker.dispatchEvent(new Event("input"));
    });
    spot.addEventListener("keydown", event => {
      const move = {ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1}[event.key];
      if (!move) return;
      event.preventDefault();
      spots[index + move]?.focus();
    });
  });
  slider?.addEventListener("input", () => pick(spots[slider.value]));
  picker?.addEventListener("input", () => pick(spots.find(spot => spot.dataset.key === picker.value)));
  pick(slider ? spots[0] : null);
}

function pickSite(picker) {
  picker.addEventListener("input", () => {
    for (const row of all("tr[data-key]", picker.closest("section"))) {
      row.classList.toggle("picked", row.dataset.key === picker.value);
    }
  });
}

all(".interactive").forEach(part => { part.hidden = false; });
all("#look-up-form").forEach(lookUp);
all("#card-controls").forEach(sortAndFilter);
all(".site-picker").forEach(pickSite);
all("figure").filter(figure => one(".spot", figure)).forEach(explore);
addEventListener("beforeprint", () => all("details").forEach(details => { details.open = true; }));
