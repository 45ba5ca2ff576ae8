const collator = new Intl.Collator("en", { numeric: true });

// Null for a cell without a value, which goes last in either direction.
function key(cell) {
  if (!("value" in cell.dataset)) return cell.textContent.trim() || null;
  const value = Number(cell.dataset.value.replace("inf", "Infinity"));
  return Number.isNaN(value) ? null : value;
}

function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  return sign * (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
}

for (const button of document.querySelectorAll(".sortable th button")) {
  const heading = button.parentElement;
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keyed = [...body.rows].map((row) => [key(row.cells[heading.cellIndex]), row]);
    body.append(...keyed.sort(([a], [b]) => compare(a, b, sign)).map(([, row]) => row));
  });
}
