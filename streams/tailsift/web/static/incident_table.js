// The table of all incidents, which can be sorted and filtered.

const MOST_ROWS = 500;
const COLUMNS = {
  Kind: { key: (row) => row.kind, cell: badge },
  Began: { key: (row) => -Date.parse(row.start), cell: (row) => stamp(row.start).slice(0, 16) },
  Lasted: { key: (row) => -lasted(row), cell: (row) => roughly(lasted(row)), isNumber: true },
  Requests: { key: (row) => -row.requests, cell: (row) => number(row.requests), isNumber: true },
  // A report has no index to search.
  ...(!embedded && { Flagged: { key: (row) => -row.held, cell: (row) => count(row.held, `incident:${row.id}`), isNumber: true } }),
  Source: { key: (row) => -row.addresses, cell: (row) => h("code", sourceOf(row)) },
};

const lasted = (row) => (Date.parse(row.last_seen) - Date.parse(row.start)) / 1000;
const sourceOf = ({ addresses, address }) => (addresses > 1 ? `≈ ${number(addresses)} addresses` : address || "one address");
// The description begins with the source, which has a column of its own.
const deedOf = ({ description }) => capital(description.replace(/^Traffic from (one address|about [\d,]+ addresses) /, ""));

// Returns the card, and a function that narrows it to a period. `openers` show the cards of some ids.
function incidentTable(incidents, openers) {
  const body = h("div");
  function choose(name, value) {
    choices.set(name, value);
    keepingPlace(draw);
  }
  function draw() {
    const [words, during] = [(choices.get("filter") ?? "").toLowerCase().split(/\s+/), choices.get("period")];
    const text = (row) => [row.id, row.kind, row.site, stamp(row.start), row.address, row.description].join(" ").toLowerCase();
    const isDuring = (row) => !during || (Date.parse(row.start) < during[1] && Date.parse(row.last_seen) >= during[0]);
    const rows = incidents.filter((row) => isDuring(row) && words.every((word) => text(row).includes(word)));
    const [sorted, sign] = choices.get("sort") ?? [];
    const key = COLUMNS[sorted]?.key;
    if (key) rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))));

    const cell = (tag, { isNumber }, ...content) => h(isNumber ? `${tag}.number` : tag, content);
    const heading = ([name, column]) => {
      const click = () => choose("sort", [name, name === sorted ? -sign : 1]);
      const isAscending = (sign > 0) === (name === "Kind");
      return cell("th", column, name === sorted && { "aria-sort": isAscending ? "ascending" : "descending" }, h("button.plain", { click }, name));
    };
    const line = (row) =>
      h(
        "tr",
        Object.values(COLUMNS).map((column) => cell("td", column, column.cell(row))),
        h("td", row.site && [h("code", row.site), " "], openers.has(row.id) ? h("button.plain.link", { click: openers.get(row.id) }, deedOf(row)) : deedOf(row)),
      );
    body.replaceChildren(
      h("div.scroll.incidents", { tabindex: 0 }, h("table", h("thead", h("tr", Object.entries(COLUMNS).map(heading), h("th", "What it does"))), h("tbody", rows.slice(0, MOST_ROWS).map(line)))),
      aside(
        `${number(rows.length)} of ${counted(incidents.length, "incident")}`,
        during && [` from ${period(...during)} (`, h("button.plain.link", { click: () => choose("period", null) }, "any time"), ")"],
        rows.length > MOST_ROWS ? `; the first ${MOST_ROWS} are listed.` : ".",
        " An attack is automated traffic that does harm. A scan is a routine probe. A crowd is a surge of people, and is left alone.",
        " Requests include an estimate of those before it was recognised.",
        !embedded && " Flagged counts those in the index.",
      ),
    );
  }
  draw();
  const input = (event) => choose("filter", event.target.value);
  const filter = h("input", { type: "search", value: choices.get("filter") ?? "", placeholder: "Filter by kind, date, address or words", "aria-label": "Filter incidents", input });
  const section = h("section.card", { id: "incidents" }, h("div.row.apart", h("h2", "All incidents"), filter), body);
  const openPeriod = (start, end) => {
    choose("period", [start, end]);
    section.scrollIntoView({ block: "nearest" });
  };
  return [section, openPeriod];
}
