// Builds elements. Text only ever becomes a text node, because attackers write the logs.

const ACTIONS = { allow: "Allowed", challenge: "Challenged", block: "Blocked" };
const KINDS = { attack: "Attack", scan: "Scan", crowd: "Crowd" };

// The console sets this to a function that makes a link's address. In a report, links are plain text.
const links = { to: null };

function fill(element, classes, children) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) {
    if (child?.constructor === Object) {
      for (const [name, value] of Object.entries(child)) {
        if (typeof value === "function") element.addEventListener(name, value);
        else element.setAttribute(name, value);
      }
    } else if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child)));
  }
  return element;
}

// h("p.muted", { title: "an attribute" }, "text", anotherElement)
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, children);
}

function s(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

// Spells out what would be invisible, or would reorder the text around it.
function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);
}

const number = (value, digits = 0) => value.toLocaleString("en-US", { maximumFractionDigits: digits });
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function percent(part, whole = 1) {
  if (!part || part === whole) return part ? "100%" : "0%";
  const value = (100 * part) / whole;
  return value < 0.1 ? "<0.1%" : value > 99.9 ? ">99.9%" : `${value.toFixed(1)}%`;
}

const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

function period(start, end) {
  const [from, to] = [stamp(start), stamp(end)];
  return `${from} to ${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to} UTC`;
}

function duration(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([each]) => seconds % each === 0);
  return seconds === size ? unit : `${seconds / size} ${unit}s`;
}

function link(view, question, ...children) {
  return links.to ? h("a", { href: links.to(view, question) }, children) : h("span", children);
}

const term = (text) => link("explain", { subject: text }, h("code", cut(text, 200)));
const exactly = (field, value) => `${field}="${value.replace(/["\\]/g, "\\$&")}"`;

function meter(share, kind) {
  const bar = h("i");
  bar.style.width = `${100 * share}%`;
  return [percent(share), h(`span.meter.${kind}`, bar)];
}

// A heading that starts with # is over a column of numbers.
function table(headings, rows) {
  const cell = (tag, at, content) => h(headings[at].startsWith("#") ? `${tag}.number` : tag, content);
  const head = h("tr", headings.map((text, at) => cell("th", at, text.replace("#", ""))));
  const body = rows.map((row) => h("tr", row.map((content, at) => cell("td", at, content))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

function topValues({ field, distinct, values }, within) {
  const rows = values.map(([value, count]) => [
    link("search", { query: `(${within}) ${exactly(field, value)}` }, h("code", cut(value, 160) || "(none)")),
    number(count),
  ]);
  return table([`${field}: ${counted(distinct, "value")}`, "#Requests"], rows);
}

function request(each) {
  const served = each.action && each.id;
  return h(
    "div.request",
    h(
      "div.row.small",
      each.action && h(`span.badge.${each.action}`, ACTIONS[each.action]),
      h("span.muted", stamp(each.time)),
      h("code", each.ip),
      each.relevance != null && h("span.muted", `score ${number(each.relevance, 2)}`),
      served && link("explain", { subject: each.id }, "Explain"),
      served && link("similar", { request: each.id }, "Similar"),
    ),
    h("code", `${each.method} ${each.site ?? ""}${cut(each.url, 400)} ${each.status ?? ""}`),
    each.referer && h("code.muted", `from ${cut(each.referer, 300)}`),
    h("code.muted", cut(each.user_agent || "(no user agent)", 300)),
  );
}
