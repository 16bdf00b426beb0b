import "@hotwired/turbo";
import { pollOffers } from "../shop.js";

let stopPolling;
document.addEventListener("turbo:load", () => {
  stopPolling?.();
  stopPolling = location.pathname === "/offers" ? pollOffers() : undefined;
});
