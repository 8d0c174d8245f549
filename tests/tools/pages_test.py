"""The pages of `tutti explain` and `tutti report`, in Chromium. scripts/test-pages runs this."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

MARKUP = '</script><img src=x onerror="document.title=1"><!--'


def tutti(words):
    return subprocess.run(
        [os.environ["TUTTI_COMMAND"], *words.split()], check=True, capture_output=True, text=True
    ).stdout


class Pages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        playwright = cls.enterClassContext(sync_playwright())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        cls.addClassCleanup(browser.close)
        cls.page = browser.new_context(offline=True, viewport={"width": 1280, "height": 900}).new_page()
        cls.trouble = []
        cls.page.on("pageerror", lambda error: cls.trouble.append(error.stack))
        cls.page.on("console", lambda message: cls.trouble.append(message.text))
        cls.page.on(
            "request", lambda request: request.is_navigation_request() or cls.trouble.append(request.url)
        )
        expect.set_options(timeout=60_000)
        tutti(f"explain all_reduce --algo ring -n 4 --html {cls.folder}/explain.html")

    def tearDown(self):
        trouble, self.trouble[:] = list(self.trouble), []
        self.assertEqual(trouble, [])

    def open(self, name="explain.html", **choices):
        self.page.goto((self.folder / name).as_uri())
        for menu, choice in choices.items():
            self.page.select_option(f"#{menu}", choice)

    def shoot(self, name):
        if folder := os.environ.get("TUTTI_SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{name}.png", full_page=True)

    def test_keys_step_scrub_and_play_to_the_sum(self):
        self.open(second="nothing")
        status, rows = self.page.locator(".status"), self.page.locator(".buffers tr")
        expect(status).to_have_text("round 1 of 6")
        self.page.keyboard.press("ArrowRight")
        expect(status).to_have_text("round 2 of 6")
        self.assertEqual(rows.first.locator("td").all_inner_texts(), ["1", "2", "3003", "4"])
        self.page.keyboard.press("ArrowLeft")
        expect(status).to_have_text("round 1 of 6")
        places = set()
        for share in ("0.87", "0.95"):
            self.page.fill("#clock", share)
            expect(status).to_have_text("round 6 of 6")
            places.add(self.page.locator(".moving").first.get_attribute("transform"))
        self.assertEqual(len(places), 2)
        self.page.keyboard.press("Space")
        expect(status).to_have_text("done")
        self.assertEqual(rows.locator("td").all_inner_texts(), ["1111", "2222", "3333", "4444"] * 4)

    def test_the_tree_wins_small_buffers_and_the_ring_large_ones_in_the_simulators_times(self):
        self.open(ranks="8")
        for power, winner in ((10, "tree"), (28, "ring")):
            self.page.fill("#size", str(power))
            expect(self.page.locator("#verdict")).to_contain_text(f"{winner} wins")
            results = json.loads(
                tutti(f"simulate --algo ring,tree -n 8 -b {2**power} --closed-form --json -")
            )["results"]
            for shown, result in zip(
                self.page.evaluate("sides.map(side => side.seconds)"), results, strict=True
            ):
                self.assertAlmostEqual(shown / result["seconds"], 1)

    def test_every_algorithm_is_drawn_within_the_stage_with_no_ranks_overlapping(self):
        self.open()
        flaws = self.page.evaluate("""data.timelines.flatMap((timeline) => {
            const stage = new Stage(timeline);
            if (timeline.ranks === 5)
                for (const done of timeline.rounds.keys()) new Side(timeline, 0).showAfter(done);
            const boxes = stage.figures.flatMap(({spots, half}) => spots.map((spot) => ({...spot, half})));
            const inside = (box) => ["x", "y"].every((axis) => box[axis] >= box.half[axis] &&
              box[axis] + box.half[axis] <= STAGE[axis]);
            const apart = (a, b) => a === b || ["x", "y"].some((axis) =>
              Math.abs(a[axis] - b[axis]) >= a.half[axis] + b.half[axis]);
            return boxes.every((a) => inside(a) && boxes.every((b) => apart(a,
              b))) ? [] : [`${timeline.collective} ${timeline.algorithm} ${timeline.ranks}`];
        })""")
        self.assertEqual(flaws, [])

    def test_it_follows_the_colour_scheme_and_fits_a_phone(self):
        backgrounds = set()
        for scheme, choices in (
            ("light", {}),
            ("dark", {"ranks": "8"}),
            ("light", {"collective": "scatter", "ranks": "16"}),
            ("dark", {"collective": "all_gather", "ranks": "6", "first": "hierarchical"}),
        ):
            self.page.emulate_media(color_scheme=scheme)
            self.open(**choices)
            self.page.fill("#clock", "0.25")
            backgrounds.add(self.page.evaluate("getComputedStyle(document.body).backgroundColor"))
            self.shoot("-".join(["explain", scheme, *choices.values()]))
        self.assertEqual(len(backgrounds), 2)
        self.page.set_viewport_size({"width": 390, "height": 800})
        self.addCleanup(self.page.set_viewport_size, {"width": 1280, "height": 900})
        self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), 390)

    def test_plots_show_spread_model_and_crossover_and_keep_names_as_text(self):
        run = json.loads(
            tutti(
                "bench all_reduce -n 2 -b 8 -e 2M -f 4 --algo ring,tree --memory host --iters 1 "
                "--samples 1 --json -"
            )
        )
        run["host"] = run["label"] = MARKUP
        for row in run["results"]:  # times that cross at 8 KiB
            fixed, rate = {"ring": (3, 8192), "tree": (2, 4096)}[row["requested"]]
            time = fixed + row["bytes"] / rate
            row.update(
                time_us=time,
                batch_means_us=[time * 0.9, time, time * 1.2],
                busbw_gbs=row["bytes"] / time / 1000,
            )
        (self.folder / "run.json").write_text(json.dumps(run))
        tutti(f"report {self.folder}/run.json --html {self.folder}/plots.html")
        for scheme in ("light", "dark"):
            self.page.emulate_media(color_scheme=scheme)
            self.open("plots.html")
            self.shoot(f"plots-{scheme}")
        for part in (".curve", ".spread", ".model"):
            expect(self.page.locator(f".pair {part}")).to_have_count(4)
        expect(self.page.locator(".crossover")).to_contain_text("tree \u2039 8 KiB \u203a ring")
        expect(self.page.get_by_role("cell", name=MARKUP, exact=True)).to_have_count(2)
        expect(self.page.locator("img")).to_have_count(0)


if __name__ == "__main__":
    unittest.main()
