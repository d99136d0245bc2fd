// The line under the console's tabs: open attacks, the time of the last update, and a detector in trouble.

const PULSE_MS = 3000;
const PULSE_TIMEOUT_MS = 8000;
const IDLE_SECONDS = 300;

function ask(view, question, options) {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  return fetch(`api/${view}?${new URLSearchParams(question)}`, { headers, ...options });
}

function pulseView({ attacks = [], fault, is_paused, idle_seconds, time }, silence) {
  const trouble =
    silence ||
    (fault && `The detector may be stuck: ${fault}.`) ||
    (idle_seconds >= IDLE_SECONDS && `No request has come for ${roughly(idle_seconds)}.`);
  const size = counted(sum(attacks.map((each) => each.requests)), "request");
  const going = attacks.length > 1 ? `${attacks.length} attacks are going on` : "An attack is going on";
  return [
    trouble && h("span.badge.challenge", { role: "alert" }, trouble),
    attacks.length > 0 && h("a.badge.attack", { href: "#overview" }, `${going}: ${size} so far`),
    time && h("span.small.muted", `Detector last heard at ${stamp(time).slice(11)} UTC`),
    is_paused && h("span.badge.challenge", "Enforcement is paused: nothing is stopped"),
    time && (is_paused ? buttons.correcting("Resume", { kind: "resume" }) : buttons.correcting("Pause enforcement", { kind: "pause" })),
  ];
}

// Calls `onChange` when the open attacks are no longer the same. Returns a function that asks at once.
function followPulse(onChange) {
  const line = document.getElementById("pulse");
  const names = (pulse) => String(pulse.attacks?.map((each) => each.id).sort());
  let [last, timer] = [{}, 0];
  async function beat() {
    let silence = "";
    const earlier = last;
    try {
      const response = await ask("pulse", {}, { signal: AbortSignal.timeout(PULSE_TIMEOUT_MS) });
      if (response.ok) last = { ...(await response.json()), time: Date.now() };
      else silence = response.status === 401 ? "This page has no valid token, so it is not updated." : "The detector fails to answer.";
    } catch {
      silence = "The detector does not answer, so this page is out of date.";
    }
    await clickEnded;
    keepingPlace(() => line.replaceChildren(h("div.row", pulseView(last, silence))));
    line.hidden = false;
    if (earlier.time && names(earlier) !== names(last)) onChange();
    clearTimeout(timer);
    timer = setTimeout(beat, PULSE_MS);
  }
  beat();
  return beat;
}
