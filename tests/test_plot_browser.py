"""Pictures in a notebook's page, driven in headless Chromium."""

import io
import shutil

import numpy as np
import pytest

import polykern as pk

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")

SIZE = (400, 400)
MARKUP = '"><script>window.ran = 1</script><img src=x onerror="window.ran = 1"> </div> &amp; \'é\''
RADIANS_PER_PIXEL = 0.007

# A sphere is framed alike from every side, so a turned picture can be compared with a new one from that side.
SPHERE = np.random.default_rng(0).normal(size=(6000, 3))
SPHERE /= np.linalg.norm(SPHERE, axis=1, keepdims=True)
CELLS = np.unique(np.round(SPHERE * 14).astype(int) + 14, axis=0)
SCENES = {
    "colours": lambda **style: pk.plot.points(SPHERE, SPHERE > 0, **style),
    "survey": lambda **style: pk.plot.points(SPHERE + 5_400_000, SPHERE[:, 0], theme="dark", **style),
    "y up": lambda **style: pk.plot.points(SPHERE, SPHERE > 0, up="y", **style),
    "grid": lambda **style: pk.plot.points([SPHERE, SPHERE[:3000] / 2], [SPHERE > 0, SPHERE[:3000] < 0], **style),
    "lines": lambda **style: pk.plot.matching(SPHERE[:300] * [0.1, 0.1, 1], SPHERE, range(300), **style),
    "cubes": lambda **style: pk.plot.voxels(CELLS, CELLS[:, 1], **style),
}


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Shows pictures one after the other. The test fails on a script's error, or if anything is loaded."""
    faults, contexts = [], []

    def show(*pictures, scripts=True):
        contexts.append(browser.new_context(java_script_enabled=scripts, offline=True))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(("data:", "blob:")) or faults.append(request.url))
        page.set_content("".join(picture.html() for picture in pictures))
        return page

    yield show
    for context in contexts:
        context.close()
    assert not faults


def pixels(png):
    return np.asarray(pytest.importorskip("PIL.Image").open(io.BytesIO(png)).convert("RGB"), dtype=float)


def seen(page, at=0):
    return pixels(page.locator("img").nth(at).screenshot())


def difference(a, b):
    """The mean difference of blocks of 4 × 4 pixels, out of 255."""
    return np.abs((a - b).reshape(len(a) // 4, 4, -1, 4, 3).mean((1, 3))).mean()


def wait_until_drawn(page, at=0):
    page.wait_for_function("at => document.querySelectorAll('canvas')[at].style.opacity == 1", arg=at)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def drag(page, x, y, at=0):
    page.locator("canvas").nth(at).hover(position={"x": 100, "y": 100})
    corner = page.locator("canvas").nth(at).bounding_box()
    page.mouse.down()
    page.mouse.move(corner["x"] + 100 + x, corner["y"] + 100 + y)
    page.mouse.up()
    wait_until_drawn(page, at)


@pytest.mark.parametrize("name", SCENES)
def test_a_turned_scene_looks_as_its_png_from_that_side(open_page, name):
    first = SCENES[name](size=SIZE, view=(30, 10))
    page = open_page(first)
    drag(page, 200, 80)
    turned = np.array([30, 10]) + np.degrees(np.array([-200, 80]) * RADIANS_PER_PIXEL)
    expected = pixels(SCENES[name](size=SIZE, view=turned).png())
    assert difference(seen(page), expected) < 0.4 * difference(pixels(first.png()), expected)


def test_the_wheel_zooms_only_after_a_click_and_reset_brings_the_png_back(open_page):
    picture = pk.plot.points(SPHERE, SPHERE > 0, size=SIZE)
    page = open_page(picture, picture, picture)
    page.mouse.move(208, 208)
    page.mouse.wheel(0, 40)
    page.wait_for_function("scrollY > 0")
    assert np.array_equal(seen(page), pixels(picture.png()))

    def width():
        return np.ptp(np.flatnonzero((seen(page)[100:300] < 250).any((0, 2))))

    before = width()
    page.locator("canvas").first.click()
    page.mouse.wheel(0, 200)
    wait_until_drawn(page)
    assert width() / before == pytest.approx(np.exp(-0.5), abs=0.03)
    page.get_by_label("Reset").first.click()
    page.wait_for_function("document.querySelector('canvas').style.opacity == 0")
    assert np.array_equal(seen(page), pixels(picture.png()))


def test_pictures_on_one_page_move_alone_and_their_words_stay_text(open_page):
    picture = pk.plot.points(
        {MARKUP: SPHERE, "b": SPHERE}, [SPHERE[:, 0]] * 2, {MARKUP: [[0, 0, 0, 2, 2, 2, 0]]}, label=MARKUP, title=MARKUP
    )
    page = open_page(picture, pk.plot.mask([[0, 1]], title=MARKUP), picture)
    assert page.locator("canvas").count() == 2
    still = seen(page, 0)
    drag(page, 150, 0, at=1)
    assert np.array_equal(seen(page, 0), still)
    assert difference(seen(page, 2), still) > 1
    assert page.evaluate("[...document.images].map(image => image.alt)") == [MARKUP] * 3
    assert page.evaluate("window.ran") is None


def test_without_scripts_the_png_shows(open_page):
    picture = SCENES["colours"](size=SIZE)
    page = open_page(picture, scripts=False)
    assert np.array_equal(seen(page), pixels(picture.png()))
    assert not page.inner_text("body").strip()


def test_a_large_cloud_says_how_much_of_it_turns(open_page):
    page = open_page(pk.plot.points(SPHERE, max_points=1000))
    page.get_by_label("Zoom in").click()
    wait_until_drawn(page)
    assert "1,000 of 6,000 are drawn" in page.inner_text("body")
