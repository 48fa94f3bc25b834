// A job's report, in a frame where no script runs.

import { request } from "../api/requests.js";
import { h } from "../ui/dom.js";

// The page around it has the title and the margins.
const EMBEDDED =
  "main { padding: 0; } main > header { display: none; } main > header + * { margin-top: 0; }";

export async function reportFrame(jobId, signal) {
  const html = await (await request("GET", `jobs/${jobId}/report.html`, { signal })).text();
  // Without allow-scripts, the shared origin only lets this page fill the frame and measure it.
  const attributes = {
    class: "report",
    title: "Report",
    sandbox: "allow-same-origin",
    src: "assets/report-frame.html",
  };
  const frame = h("iframe", attributes);
  frame.addEventListener("load", () => {
    const page = frame.contentDocument.documentElement;
    page.innerHTML = html;
    frame.contentDocument.head.append(h("style", {}, EMBEDDED));
    const fit = () => (frame.style.height = `${Math.ceil(page.getBoundingClientRect().height)}px`);
    const observer = new ResizeObserver(() => requestAnimationFrame(fit));
    observer.observe(page);
    signal.addEventListener("abort", () => observer.disconnect());
  });
  return frame;
}
