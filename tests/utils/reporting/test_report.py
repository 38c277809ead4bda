"""The HTML report's page, in Chromium."""

import io
import re
import shutil

import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import require_dependency

from pointseg.utils.cloud import Cloud
from pointseg.utils.reporting.metrics import compute_confusion_matrix
from pointseg.utils.reporting.report import Report
from pointseg.utils.reporting.results import EvaluationResult
from pointseg.utils.units import convert_to_metres

MARKUP = "</script><b id=bold>{{ 7 * 7 }}</b>"
RED, GREEN, BLUE, MAGENTA = (227, 26, 28), (0, 255, 0), (0, 0, 255), (255, 0, 255)
LEGEND = {"ground": GREEN, MARKUP: BLUE, "water": (0, 255, 255)}
ORIGIN = np.array([770_000, 6_277_000, 300])
CHROMIUM_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--enable-unsafe-swiftshader",
]


@pytest.fixture(scope="module")
def browser():
    require_dependency(shutil.which("chromium"), "needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def console_errors():
    """Collects the page's errors and requests. The test fails if any remain."""
    errors = []
    yield errors
    assert not errors


@pytest.fixture
def open_report(browser, console_errors, tmp_path):
    """A function that saves a report and returns its loaded page."""
    context = browser.new_context(offline=True, viewport={"width": 1120, "height": 740})
    path = tmp_path / "report.html"

    def open_page(report, result=None):
        report.save(path, MARKUP, result)
        page = context.new_page()
        page.on("pageerror", lambda error: console_errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and console_errors.append(message.text))
        page.on("request", lambda request: request.url != path.as_uri() and console_errors.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        return page

    yield open_page
    context.close()


def make_tile():
    """Returns the (N, 3) points of a 40 m tile with a 20 m building that is 8 m high, and their (N,) classes."""
    x, y = np.mgrid[0.25:40:0.5, 0.25:40:0.5].reshape(2, -1)
    building_mask = (np.abs(x - 20) < 10) & (np.abs(y - 20) < 10)
    return np.column_stack([x, y, 8.0 * building_mask]), building_mask.astype(int)


def make_two_tile_report():
    """Returns a report and its scores. The building of the eastern tile is missed, and one 5 m square is uncertain."""
    xyz, ground_truth = make_tile()
    report = Report(LEGEND, 3)
    colors = np.tile(MAGENTA, (len(xyz), 1))
    report.add(MARKUP, Cloud(xyz + ORIGIN, colors), ground_truth, np.full(len(xyz), 0.99), ground_truth)
    predicted = 2 * (xyz[:, 1] < 1)
    confidence = np.where((np.abs(xyz[:, :2] - (32.5, 7.5)) < 2.5).all(axis=1), 0.4, 0.95)
    report.add("east", Cloud(xyz + ORIGIN + (40, 0, 0), colors), predicted, confidence, ground_truth)
    report.add("empty", Cloud(xyz[:0]), predicted[:0], confidence[:0], ground_truth[:0])
    confusion = compute_confusion_matrix(np.tile(ground_truth, 2), np.append(ground_truth, predicted), 3)
    return report, EvaluationResult("all_points", tuple(LEGEND), confusion[None], (MARKUP, "east"))


def read_canvas(page, canvas_id):
    """Returns the (H, W, 3) pixels of a view in [0, 255], after any pending frame."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    png = bytes(
        page.locator(canvas_id).evaluate("(canvas) => [...Uint8Array.fromBase64(canvas.toDataURL().slice(22))]")
    )
    return 255 * matplotlib.image.imread(io.BytesIO(png))[..., :3]


def count_pixels(page, canvas_id, color):
    """Returns the number of a view's pixels that are close to the RGB `color`."""
    return np.count_nonzero(np.abs(read_canvas(page, canvas_id) - color).max(axis=2) < 70)


def move_mouse_on_plan(page, x_fraction, y_fraction):
    """Moves the mouse to fractions of the plan's width and height, and returns the coordinates that the page shows."""
    box = page.locator("#plan").bounding_box()
    page.mouse.move(box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"])
    return np.array(page.locator("#position").text_content().split(", "), float)


def test_modes_and_filters_change_rendered_points(open_report):
    page = open_report(*make_two_tile_report())
    expect(page.locator("#error")).to_be_hidden()
    predicted_building_pixels = count_pixels(page, "#plan", BLUE)
    assert count_pixels(page, "#plan", GREEN) > predicted_building_pixels > 1000
    assert count_pixels(page, "#plan", RED) == 0
    page.check("[value=truth]")
    assert count_pixels(page, "#plan", BLUE) > 1.6 * predicted_building_pixels
    page.check("[value=errors]")
    error_columns = np.nonzero(np.abs(read_canvas(page, "#plan") - RED).max(axis=2) < 40)[1]
    assert len(error_columns) > 1000
    assert error_columns.min() >= page.locator("#plan").bounding_box()["width"] / 2 - 2  # All in the eastern tile.
    for mode, color in (("confidence", (90, 10, 100)), ("height", (68, 80, 160)), ("color", MAGENTA)):
        page.check(f"[value={mode}]")
        assert count_pixels(page, "#plan", color) > 50, mode
    page.check("[value=prediction]")
    page.locator("#clip").fill("50")
    assert count_pixels(page, "#view", BLUE) == 0 < count_pixels(page, "#view", GREEN)
    page.locator("#classes input").first.uncheck()
    assert count_pixels(page, "#view", GREEN) == 0


def test_tables_distinguish_selected_file_from_all_files(open_report):
    report, result = make_two_tile_report()
    page = open_report(report, result)
    building_cells = page.locator("#classes tbody tr").nth(1).locator("td")
    expect(building_cells).to_have_text(["1,600", "25.0", "1,600", "12.5"])
    move_mouse_on_plan(page, 0.7, 0.48)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#view-title")).to_have_text("east")
    expect(building_cells).to_have_text(["0", "0.0", "1,600", "12.5"])
    page.select_option("#cloud", "empty")
    expect(page.locator("#view-caption")).to_contain_text("0 of 0 points")
    water_cells = page.locator("#scores tbody tr").last.locator("td")
    expect(water_cells).to_have_text(["0", "n/a", "0.0", "n/a", "n/a", "160"])
    expect(page.locator("#confusion td")).to_have_text([f"{count:,}" for count in result.confusions.ravel()])
    expect(page.locator("#summary")).to_contain_text(f"{100 * result.mean('mean_iou'):.1f}")


def test_drawn_profile_crosses_tiles_and_area_link_navigates(open_report):
    page = open_report(make_two_tile_report()[0])
    np.testing.assert_allclose(move_mouse_on_plan(page, 0.5, 0.5) - ORIGIN[:2], (40, 20), atol=0.4)
    page.locator("#profile-width").fill("2")
    page.click("#draw-profile")
    start = move_mouse_on_plan(page, 0.2, 0.48)
    page.mouse.down()
    end = move_mouse_on_plan(page, 0.8, 0.48)
    page.mouse.up()
    assert count_pixels(page, "#profile", BLUE) > 100
    caption = page.locator("#profile-caption").text_content()
    assert caption.startswith("A ({:.2f}, {:.2f}) to B ({:.2f}, {:.2f})".format(*start, *end))
    point_count = int(re.search(r"(\d+) points", caption)[1])
    assert point_count == pytest.approx(4 * 2 * (end[0] - start[0]), abs=4)  # 4 points per m², in a width of 2 m.

    first_area = page.locator("#areas tbody tr").first
    expect(first_area).to_contain_text(re.compile(r"770072\.50, 6277007\.50.*5 m · ground · east.*40\.0%"))
    first_area.click()
    expect(page.locator("#view-title")).to_have_text("east")
    np.testing.assert_allclose(move_mouse_on_plan(page, 0.5, 0.5) - ORIGIN[:2], (72.5, 7.5), atol=0.2)


def test_selected_area_shows_all_points_of_a_subsampled_file(open_report, monkeypatch):
    monkeypatch.setattr("pointseg.utils.reporting.report._MAX_POINTS_PER_CLOUD", 500)
    page = open_report(make_two_tile_report()[0])
    page.locator("#areas tbody tr").first.click()
    page.locator("#profile-width").fill("2")
    expect(page.locator("#view-caption")).to_contain_text("500 of 6,400 points; 900 around this area")
    expect(page.locator("#profile-caption")).to_contain_text("15.0 m, 120 points")


def test_shading_outlines_objects_of_one_class_and_drag_rotates(open_report):
    xyz, _ = make_tile()
    report = Report(LEGEND, 1)
    report.add("tile", Cloud(xyz), np.zeros(len(xyz), int), np.ones(len(xyz)))
    page = open_report(report)
    for canvas_id in ("#plan", "#view"):
        image = read_canvas(page, canvas_id)
        brightness = image[(image[..., 0] == 0) & (image[..., 2] == 0), 1]
        assert 0.003 < np.mean(brightness < 0.75 * np.median(brightness)) < 0.2, canvas_id
    page.locator("#view").drag_to(page.locator("#view"), target_position={"x": 20, "y": 200})
    assert np.mean(read_canvas(page, "#view") != image) > 0.05


def test_room_in_feet_with_y_up_shows_file_coordinates_and_hides_ceiling(open_report):
    floor = make_tile()[0] * (0.1, 0.1, 0)
    x, y, z = np.concatenate([floor, floor + np.array([0, 0, 3])]).T
    source = Cloud(np.column_stack([x, z, -y]) / 0.3048 + (100, 50, 200))
    report = Report(LEGEND, 1)
    cloud = convert_to_metres(source, "room", "ft", "y")
    report.add("room", cloud, (z > 0).astype(int), np.ones(len(z)), source=source)
    page = open_report(report)
    np.testing.assert_allclose(move_mouse_on_plan(page, 0.5, 0.5), (100 + 2 / 0.3048, 200 - 2 / 0.3048), atol=0.1)
    assert count_pixels(page, "#plan", BLUE) == 0
    page.uncheck("#hide-ceilings")
    assert count_pixels(page, "#plan", BLUE) > 10_000


def test_page_escapes_names_and_forbids_connections(open_report, console_errors):
    page = open_report(make_two_tile_report()[0])
    assert page.locator("#bold, #confusion, [value=errors], a, form, [src]").count() == 0
    assert page.title() == page.locator("#view-title").text_content() == MARKUP
    assert not re.search("https?://", page.content())
    assert not console_errors
    # Without the policy, fetching a data URL succeeds even offline.
    assert page.evaluate("fetch('data:,text').then(() => 'allowed', () => 'blocked')") == "blocked"
    page.evaluate("new Promise(requestAnimationFrame)")
    assert any("connect-src 'none'" in error for error in console_errors)
    console_errors.clear()


def test_report_without_points_explains_missing_views(open_report):
    report = Report(LEGEND, 1)
    report.add("no positions", Cloud(np.full((3, 3), np.nan)), np.full(3, -1), np.zeros(3))
    page = open_report(report)
    expect(page.locator("#error")).to_contain_text("no points")
    expect(page.locator("#classes tbody tr").last.locator("td")).to_have_text(["3", "100.0", "3", "100.0"])
