"""Executes a paper's notebook on a user's runs."""

from pathlib import Path
from typing import Any

import nbclient
import nbformat

from pointseg.utils.system.files import write_text

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parents[2] / "notebooks"


def write_notebook(name: str, parameters: dict[str, Any], output_directory: Path) -> None:
    """Writes an executed copy of the notebook `name`, and prints its tables.

    Args:
        name: The notebook's name without its extension.
        parameters: Literal values that replace its cell tagged `parameters`. Paths must be absolute.
        output_directory: Receives the copy, which omits the cells tagged `stored_runs`.
    """
    notebook = nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", as_version=4)  # type: ignore[no-untyped-call]
    notebook.cells = [cell for cell in notebook.cells if "stored_runs" not in cell.metadata.get("tags", ())]
    (parameter_cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    parameter_cell.source = "\n".join(f"{key} = {value!r}" for key, value in parameters.items())
    nbclient.execute(notebook, cwd=str(NOTEBOOK_DIRECTORY), record_timing=False)
    path = output_directory / f"{name}.ipynb"
    write_text(path, nbformat.writes(notebook))  # type: ignore[no-untyped-call]

    heading = ""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            heading = cell.source.partition("\n")[0]
        for output in cell.get("outputs", ()):
            if "text/html" in output.get("data", ()):
                print(f"\n{heading}\n{output.data['text/plain']}")
    print(f"\nTables and figures: {path}")
