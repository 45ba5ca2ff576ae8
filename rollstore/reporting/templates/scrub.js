// The style sheet shows the sliders only under this class, as they do nothing without a script.
document.body.classList.add("scripted");

const stepOf = (element) => Number(element.dataset.step);
const seekers = new Map();

// Gives a function that shows the frame nearest to a step. The page has only some of the frames.
function projector(camera) {
  const frames = [...camera.querySelectorAll("[data-step]")];
  const screen = Object.assign(new Image(), { className: "screen", decoding: "sync" });
  camera.querySelector(".film").prepend(screen);
  return (step) => {
    const distance = (frame) => Math.abs(stepOf(frame) - step);
    const nearest = frames.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    for (const frame of frames) frame.classList.toggle("current", frame === nearest);
    Object.assign(screen, { src: nearest.firstChild.src, alt: nearest.firstChild.alt });
    camera.querySelector("output").value = `step ${nearest.dataset.step}`;
  };
}

for (const article of document.querySelectorAll("#close-ups article")) {
  const slider = article.querySelector("input");
  const length = Number(slider.max) + 1;
  const projectors = [...article.querySelectorAll(".camera")].map(projector);
  const seek = (wanted) => {
    slider.value = wanted;
    const step = slider.valueAsNumber;
    article.style.setProperty("--cursor", `${(100 * (step + 0.5)) / length}%`);
    article.querySelector(".scrubber output").value = step.toLocaleString("en");
    for (const project of projectors) project(step);
  };
  // Only a click or a drag seeks. Hovering would lose a finding's step as the page scrolls to it.
  const point = (event) => {
    if (event.type === "pointermove" && !event.buttons) return;
    const box = event.target.closest(".track")?.getBoundingClientRect();
    const frame = event.target.closest(".frames [data-step]");
    if (box) seek(Math.floor((length * (event.clientX - box.left)) / box.width));
    else if (frame) seek(stepOf(frame));
    if (event.type === "click" && (box || frame)) slider.focus({ preventScroll: true });
  };
  slider.addEventListener("input", () => seek(slider.value));
  for (const type of ["click", "pointermove"]) article.addEventListener(type, point);
  seekers.set(article, seek);
  seek(stepOf(article));
}

function follow(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.dataset.step) seekers.get(target.closest("article"))(stepOf(target));
}

// A click on the link that was followed last changes no hash.
addEventListener("click", (event) => follow(event.target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => follow(location.hash));
follow(location.hash);
