// The console's buttons: allow an address, dismiss an incident, and pause or resume enforcement.

let armed = null; // the correction whose button has been pressed once, as JSON

// It takes two presses, because it changes what visitors get.
buttons.correcting = (label, correction) => {
  const [body, question] = [JSON.stringify(correction), `${label}? Press again`];
  function click({ target }) {
    const isSure = armed === body;
    [armed, target.textContent] = isSure ? [null, label] : [body, visible(question)];
    if (isSure) correct(label, correction);
  }
  function blur({ target }) {
    // A refresh replaces the button, which is no change of mind.
    setTimeout(() => target.isConnected && armed === body && ([armed, target.textContent] = [null, visible(label)]));
  }
  return h("button.compact", { click, blur }, armed === body ? question : label);
};

async function correct(label, correction) {
  const line = document.getElementById("receipt");
  const say = (...content) => {
    const close = h("button.plain.link", { click: () => (line.hidden = true) }, "Close");
    line.replaceChildren(h("div.row.small", h("span", `${label}: `, content[0]), content.slice(1), close));
    line.hidden = false;
  };
  say("sending…");
  try {
    const response = await ask("corrections", {}, { method: "POST", body: JSON.stringify({ ...correction, by: "the console" }) });
    const { error, correction: made, is_applied, warnings } = await response.json();
    if (!response.ok) return say(`refused: ${error}.`);
    const undo = () => correct(`Undo “${label}”`, { kind: "undo", undoes: made.id });
    const canUndo = ["allow", "dismiss"].includes(made.kind);
    say([is_applied ? "done." : "stored, but the detector has not applied it yet.", ...warnings].join(" "), canUndo && h("button.compact", { click: undo }, "Undo"));
  } catch {
    say("no answer came, so it may not have been stored. Check with tailsift corrections.");
  }
  askPulse();
}
