const ZOOM_PER_WHEEL_PIXEL = 0.002;
const MAX_SCALE_BAR_PIXELS = 140;

function initializeSite(site) {
  const map = site.querySelector("svg");
  const scaleBar = site.querySelector(".scale");
  const initialViewBox = map.getAttribute("viewBox");
  const getMapPoint = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());

  function updateScaleBar() {
    const pixelsPerMetre = map.getScreenCTM().a;
    const maxMetres = MAX_SCALE_BAR_PIXELS / pixelsPerMetre;
    const power = 10 ** Math.floor(Math.log10(maxMetres));
    const metres = power * [5, 2, 1].find((digit) => digit * power <= maxMetres);
    scaleBar.style.width = `${metres * pixelsPerMetre}px`;
    scaleBar.textContent = `${metres.toLocaleString("en")} m`;
  }

  function selectObject(element) {
    for (const selected of site.querySelectorAll(".selected")) selected.classList.remove("selected");
    const [marker, card] = site.querySelectorAll(`[data-id="${element.dataset.id}"]`);
    marker.classList.add("selected");
    card.classList.add("selected");
    if (element === marker) {
      card.scrollIntoView({ block: "nearest" });
      return;
    }
    const box = map.viewBox.baseVal;
    const { x, y } = marker.querySelector("path").getBBox();
    if (x < box.x || x > box.x + box.width || y < box.y || y > box.y + box.height) {
      box.x = x - box.width / 2;
      box.y = y - box.height / 2;
    }
  }

  let dragOrigin;
  map.addEventListener("pointerdown", (event) => (dragOrigin = getMapPoint(event)));
  window.addEventListener("pointerup", () => (dragOrigin = undefined));
  window.addEventListener("pointermove", (event) => {
    if (!dragOrigin) return;
    const point = getMapPoint(event);
    map.viewBox.baseVal.x += dragOrigin.x - point.x;
    map.viewBox.baseVal.y += dragOrigin.y - point.y;
  });
  map.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { x, y } = getMapPoint(event);
    const factor = Math.exp(event.deltaY * ZOOM_PER_WHEEL_PIXEL);
    const box = map.viewBox.baseVal;
    const values = [x + (box.x - x) * factor, y + (box.y - y) * factor, box.width * factor, box.height * factor];
    map.setAttribute("viewBox", values.join(" "));
    updateScaleBar();
  });
  map.addEventListener("dblclick", () => {
    map.setAttribute("viewBox", initialViewBox);
    updateScaleBar();
  });
  for (const eventType of ["click", "focusin"]) {
    site.addEventListener(eventType, (event) => {
      const element = event.target.closest("[data-id]");
      if (element) selectObject(element);
    });
  }
  new ResizeObserver(updateScaleBar).observe(map);
}

document.querySelectorAll(".site").forEach(initializeSite);
document.querySelector(".totals").addEventListener("change", ({ target }) => {
  for (const element of document.querySelectorAll(`[data-label="${target.value}"]`)) {
    element.classList.toggle("hidden", !target.checked);
  }
});
