// Reuses the service's printable report of an exam: for its growth charts, to sign off, to print and to download.

// Splits the report around its article. The page's policy refuses a <style>, even to the parser.
function partsOf(html) {
  const [start, end] = [html.indexOf("<article"), html.lastIndexOf("</article>") + "</article>".length];
  return {
    css: html.slice(html.indexOf("<style>") + "<style>".length, html.indexOf("</style>")),
    article: new DOMParser().parseFromString(html.slice(start, end), "text/html").querySelector("article"),
    around: (middle) => html.slice(0, start) + middle + html.slice(end),
  };
}

function sheetOf(css) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  return sheet;
}

// Shows an article under the report's own styles, which do not reach the rest of the page. Returns their sheet.
function showArticle(host, article, css) {
  const sheet = sheetOf(css);
  const shadow = host.shadowRoot ?? host.attachShadow({ mode: "open" });
  shadow.adoptedStyleSheets = [sheet];
  article.part = "article";
  shadow.replaceChildren(article);
  return sheet;
}

class ExamDocuments {
  #analysis;
  #signature = null; // the name and date, and the events of the one result that was signed
  #charted = null;
  #handedOver = null; // the corrections as they were at the last download or print

  constructor(analysis) {
    this.#analysis = analysis;
    const save = (suffix, content) => download(`exam.${suffix}`, content);
    const actions = {
      print: () => {
        this.#preparePaper();
        print();
      },
      "save-html": () => save("html", this.#html),
      "save-csv": () => save("csv", analysis.review.csv),
      "save-json": () => save("json", JSON.stringify(analysis.review.exam)),
      "save-dicom": () => this.#saveStructuredReport(),
      "save-corrections": () =>
        download("corrections.json", JSON.stringify(numbered(analysis.corrections, analysis.clips))),
    };
    for (const [id, action] of Object.entries(actions))
      byId(id).onclick = () => {
        this.#handedOver = analysis.corrections;
        action();
      };
    byId("unsign").onclick = () => this.#sign(null);
    byId("sign-form").onsubmit = (event) => {
      event.preventDefault();
      const date = new Date().toLocaleDateString("sv"); // this locale writes year-month-day
      this.#sign({ name: byId("signer").value.trim(), date, events: analysis.events });
    };
    addEventListener("beforeprint", () => this.#preparePaper());
    // Corrections exist only in this tab, so the browser asks before it loses them.
    addEventListener("beforeunload", (event) => {
      if (analysis.corrections.length && analysis.corrections !== this.#handedOver) event.preventDefault();
    });
  }

  render() {
    const { review, events, corrections } = this.#analysis;
    const signed = this.#signed;
    byId("documents").disabled = !events;
    byId("save-corrections").hidden = !corrections.length;
    byId("sign-form").hidden = Boolean(signed);
    byId("signed").hidden = !signed;
    setText(byId("signed-by"), signed ? `✓ Signed off by ${signed.name} on ${signed.date}` : "");
    byId("sign-again").hidden = !this.#signature || Boolean(signed);
    if (review.html === this.#charted) return;
    this.#charted = review.html;
    const { article, css } = partsOf(review.html);
    article.replaceChildren(...article.querySelectorAll(".growth:has(svg)"));
    byId("charts").hidden = !article.childElementCount;
    showArticle(byId("charts"), article, css);
  }

  // Forgets the signature, when another exam takes this one's place.
  reset() {
    this.#signature = null;
  }

  // A signature holds only for the result that was on show, so any change withdraws it.
  get #signed() {
    return this.#signature?.events === this.#analysis.events ? this.#signature : null;
  }

  get #html() {
    const { html } = this.#analysis.review;
    if (!this.#signed) return html;
    const { article, around } = partsOf(html);
    for (const line of article.querySelectorAll("[data-sign]"))
      line.textContent = this.#signed[line.dataset.sign] ?? "";
    return around(article.outerHTML);
  }

  #sign(signature) {
    this.#signature = signature;
    this.render();
    byId(signature ? "print" : "signer").focus();
  }

  #preparePaper() {
    if (!this.#analysis.review) return;
    const stale = "<style></style><article>The exam has changed. Print it when its result is ready.</article>";
    const { article, css } = partsOf(this.#analysis.events ? this.#html : stale);
    const sheet = showArticle(byId("paper"), article, css);
    // The paper's margins and footer work only in the document's own styles.
    const pageRules = [...sheet.cssRules].filter((rule) => rule instanceof CSSPageRule);
    document.adoptedStyleSheets = [sheetOf(pageRules.map(({ cssText }) => cssText).join(""))];
  }

  // The service stores nothing, so this sends the files once more.
  async #saveStructuredReport() {
    const { events } = this.#analysis;
    showMessage(byId("save-status"), "Making the structured report…");
    try {
      const report = await fetchStructuredReport(this.#analysis);
      if (events === this.#analysis.events) download("exam.dcm", report);
      showMessage(byId("save-status"), null);
    } catch (error) {
      showMessage(byId("save-status"), aboutFiles(error.message, this.#analysis));
    }
  }
}
