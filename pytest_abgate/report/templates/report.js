(() => {
  const report = document.getElementById("abgate");
  const opened = document.getElementById("abgate-opened");
  let packed, lastLink;

  // pytest-html adds an entry to the history as it loads, after which Back would take two presses.
  history.pushState = history.replaceState;

  // pytest-html puts us below its table of the environment.
  document.getElementById("title").after(report);

  // Each of these was escaped, like the rest of the page, before it was compressed.
  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  }

  function element(tag, text, parent) {
    return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
  }

  function linked(id) {
    const pair = Object.assign(element("details", "", opened), { id, className: "pair" });
    element("summary", id, pair);
    const note = element("p", "This pair is not in the page. ", pair);
    if (opened.dataset.stored === "1") {
      note.append("If it ran, this shows it from the run's folder:");
      element("code", `abgate show . ${id}`, pair);
    }
  }

  async function show() {
    const id = location.hash.slice(1);
    if (!/^[\w-]+::task-[\w.-]+$/.test(id)) return lastLink?.focus();
    if (!document.getElementById(id)) {
      packed ??= JSON.parse(document.getElementById("abgate-packed").textContent);
      if (id in packed) opened.insertAdjacentHTML("beforeend", await unpack(packed[id]));
      else linked(id);
    }
    const pair = Object.assign(document.getElementById(id), { open: true });
    pair.querySelector("summary").focus({ preventScroll: true });
    pair.scrollIntoView();
  }

  // navigator.clipboard is absent where an artifact is served over plain HTTP.
  function copy(button) {
    const source = button.previousElementSibling;
    const wasHidden = source.hidden;
    source.hidden = false;
    if (source.select) source.select();
    else getSelection().selectAllChildren(source);
    const isCopied = document.execCommand("copy");
    source.hidden = wasHidden && isCopied;
    button.dataset.label ??= button.textContent;
    button.textContent = isCopied ? "copied" : "selected";
    if (isCopied) button.focus();
    setTimeout(() => (button.textContent = button.dataset.label), 2000);
  }

  document.addEventListener("click", ({ target }) => {
    if (target.matches("a[href^='#']")) {
      lastLink = target;
      if (target.hash === location.hash) show();
    }
    if (target.matches("button.copy")) copy(target);
  });
  addEventListener("hashchange", show);
  show();
})();
