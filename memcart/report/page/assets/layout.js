// Fitting the map into the first screen, however much there is to say above it.
import { byId } from "./dom.js";

const WANTED_HEIGHT = 500; // For the map with its toolbar and count, in pixels.
let hasUserChosen = false;

/** The introduction folds into one line if it would leave the map too little room. */
export function fitFirstScreen() {
  const [about, root] = [byId("about"), document.documentElement];
  const above = () =>
    Math.ceil(document.querySelector("header").getBoundingClientRect().bottom + scrollY);
  if (!hasUserChosen) {
    about.open = true;
    about.classList.remove("foldable");
    about.open = root.clientHeight - above() >= WANTED_HEIGHT;
    about.classList.toggle("foldable", !about.open);
  }
  root.style.setProperty("--above", `${above()}px`);
}

export function watchFirstScreen() {
  window.addEventListener("resize", fitFirstScreen);
  byId("about").firstElementChild.addEventListener("click", () => {
    hasUserChosen = true;
  });
}
