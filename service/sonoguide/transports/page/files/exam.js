// Shows an exam as the service's own printable report, with its downloads.

function examView({ exam, html, csv: table }) {
  // The page's policy refuses a <style>, even to the parser, but allows a constructed sheet.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(html.slice(html.indexOf("<style>") + "<style>".length, html.indexOf("</style>")));
  const article = html.slice(html.indexOf("<article"), html.lastIndexOf("</article>"));
  const paper = element("div.paper");
  const shadow = paper.attachShadow({ mode: "open" }); // neither's styles reach the other
  shadow.adoptedStyleSheets = [sheet];
  shadow.append(new DOMParser().parseFromString(article, "text/html").querySelector("article"));
  const actions = element(
    "div.row.exam-actions",
    button("button", () => print(), "Print"),
    button("button", () => download("exam.html", html), "Download HTML"),
    button("button", () => download("exam.json", JSON.stringify(exam)), "Download JSON"),
    button("button", () => download("exam.csv", table), "Download CSV"),
  );
  return element("section.report", actions, paper);
}
