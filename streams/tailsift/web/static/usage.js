// Who takes what: each robot's and each campaign's cost, beside people's.

const GROUPS = {
  people: ["People", "Browsers that were not flagged. A scraper that went unnoticed is among them."],
  campaigns: ["Campaigns", "Flagged requests that bear no known robot's name."],
  "other robots and apps": ["Other robots and apps", "Neither a browser nor a known robot."],
  "no user agent": ["No user agent", "The request, or the log, has none."],
};
const ROBOTS_SHOWN = 8;

function byteSize(bytes) {
  const [scale, unit] = [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"]].find(([each]) => bytes >= each) ?? [];
  return unit ? `${(bytes / scale).toFixed(1)} ${unit}` : `${bytes} B`;
}

function serverTime(ms) {
  const [scale, unit] = [[3_600_000, "h"], [60_000, "min"], [1000, "s"]].find(([each]) => ms >= each) ?? [];
  return unit ? `${(ms / scale).toFixed(1)} ${unit}` : `${ms} ms`;
}

function usageView(usage) {
  if (!usage?.total.requests) return null;
  const { total, groups, robots, campaigns } = usage;
  const [hasTimes, hasRules] = [total.server_ms !== null, robots.some((each) => each.disallowed !== null)];
  const costHeadings = ["#Requests", "#Bytes", ...(hasTimes ? ["#Server time"] : []), "#Errors"];
  const headings = ["Who", ...costHeadings, "#Flagged", "#Verified", ...(hasRules ? ["#Disallowed"] : [])];
  const withShare = (shown, part, whole) => [shown, h("span.share.small.muted", percent(part, whole))];
  const costCells = (cost, query) => [
    withShare(count(cost.requests, query), cost.requests, total.requests),
    withShare(byteSize(cost.bytes), cost.bytes, total.bytes),
    ...(hasTimes ? [withShare(serverTime(cost.server_ms), cost.server_ms, total.server_ms)] : []),
    count(cost.errors, narrowed(query, "status>=400")),
  ];
  const groupRow = (group) => {
    const [name, meaning] = GROUPS[group.group];
    const query = exactly("group", group.group); // Either all of a group's requests are flagged, or none.
    return [[h("b", name), h("div.small.muted", meaning)], ...costCells(group, query), count(group.flagged, query), "", ...(hasRules ? [""] : [])];
  };
  const robotRow = (robot) => {
    const query = exactly("robot", robot.robot);
    const example = robot.disallowed_example && h("div.small.muted", "Disallowed, such as ", h("code", cut(robot.disallowed_example, 80)));
    return [
      [h("b", robot.robot), " ", h("span.small.muted", robot.kinds.join(", ")), example],
      ...costCells(robot, query),
      count(robot.flagged, narrowed(query, "NOT action:allow")),
      verification(robot),
      ...(hasRules ? [disallowed(robot)] : []),
    ];
  };
  const campaignRow = (each) => [
    [h(`span.badge.${each.kind}`, KINDS[each.kind] ?? "Campaign"), " ", h("code", each.incident), h("div.small.muted", each.description)],
    ...costCells(each, `incident:${each.incident} NOT action:allow`),
  ];
  const folded = (id, summary, ...children) => foldable("details.above", id, h("summary.small", summary), () => children);
  const isShown = (robot, at) => at < ROBOTS_SHOWN || robot.disallowed > 0;
  const others = robots.filter((robot, at) => !isShown(robot, at));
  return h(
    "section.card.usage",
    { id: "usage" },
    h("h2", "Who takes what"),
    h("p.small.muted", `From ${period(usage.start, usage.end)}. Each request is in one row, and percentages are shares of all.`),
    table(headings, [groupRow(groups[0]), ...robots.filter(isShown).map(robotRow), ...groups.slice(1).map(groupRow)]),
    others.length > 0 && folded("robots", `${counted(others.length, "more robot")}, with ${percent(sum(others.map((each) => each.bytes)), total.bytes)} of the bytes`, table(headings, others.map(robotRow))),
    campaigns.length > 0 && folded("campaigns", "The flagged requests, by campaign", h("p.small.muted", "The largest. Their robots are also counted above."), table(["Campaign", ...costHeadings], campaigns.map(campaignRow))),
    h(
      "p.small.muted.above",
      "Errors have a status of 400 or more. Flagged means a verdict of challenge or block. Verified is the share that came from the addresses that the robot's maker publishes; with no list, anyone may be using the name. ",
      robots.some((each) => each.can_refresh) && ["Run ", h("code", "tailsift robots refresh"), " for the lists that are not fetched. "],
      hasRules && "Disallowed requests are those that the given robots.txt forbids. ",
      !hasTimes && "The log has no request times, so server time is not shown.",
    ),
  );
}

function verification({ requests, verified, unverified, can_refresh }) {
  if (verified === null) return h("span.muted", can_refresh ? "not fetched" : "no list");
  return verified + unverified ? percent(verified, requests) : h("span.muted", "by proxy");
}

// Whoever borrows a name may be the one that disobeys.
function disallowed({ disallowed: all, disallowed_verified: verified }) {
  return [number(all), verified !== null && verified < all && h("div.small.muted", `${number(verified)} verified`)];
}
