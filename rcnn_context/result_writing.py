"""What `espalier predict` writes for a rescorer: the rescored result files, and perhaps their explanations."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from espalier.errors import UserError, some_of
from espalier.inference.drawings import DRAWN_SIDE, DrawingWriter, save_drawing
from espalier.io.console import progress, say
from espalier.io.files import writing_json_list
from espalier.loading.result_files import ResultFiles, image_key, name_keys
from espalier.records import Candidates, Detections
from espalier.vision.image_index import ImageIndex
from espalier.vision.images import DecodedImage, find_images, read_image
from rcnn_context.explanation import draw_explanations
from rcnn_context.objects import rescored_objects
from rcnn_context.rescorer import Cued
from rcnn_context.result_rescorer import ResultRescorer

EXPLANATIONS = "explanations.json"
GREY = 128


class RescoredFiles:
    """The results of one command.

    Args:
        rescorer: With the user's options.
        results: Of each detector. The output has the form of the first.
        annotations: A ground truth that says which file each image id stands for.
        draws: Whether explanations are drawn too.
    """

    def __init__(
        self, rescorer: ResultRescorer, results: Sequence[ResultFiles], annotations: Path | None, draws: bool
    ) -> None:
        self.rescorer = rescorer
        self.results = results
        self.draws = draws
        ids_by_key: dict[str, str] = {}
        for own in results:
            for image in dict.fromkeys(own.images):
                ids_by_key.setdefault(image_key(image), image)
        self.image_ids = list(ids_by_key.values())

        source = rescorer.options.images
        self.files = self._image_files(source, annotations) if source else None
        self.name = rescorer.name_in_use(has_images=self.files is not None)
        if not source and rescorer.rescorers.best == "visual" and not rescorer.options.rescorer:
            say(f"The rescorer in use is {self.name}. With images=FOLDER it would be visual, which validated better.")

        self.outputs = [results[0].destination(Path()).name]
        if rescorer.options.explain:
            self.outputs += [EXPLANATIONS, DrawingWriter.output] if draws else [EXPLANATIONS]

    def write(self, folder: Path) -> None:
        rescorer, files = self.rescorer, self.files
        found = [own.candidates(self.image_ids) for own in self.results]
        cued = rescorer.fused([candidates for candidates, _ in found])
        prepared = rescorer.rescorers.prepared(
            self.name, cued, (lambda row: rescorer.mapped(files[row])) if files else None
        )
        scores = rescorer.above_threshold(rescorer.rescorers.scores(self.name, prepared), self.name)
        boxes, _, classes, _ = prepared.candidates

        if len(self.results) > 1:
            order = np.argsort(classes, kind="stable")
            images = [self.image_ids[row] for row in prepared.candidates.images[order]]
            output = self.results[0].holding(images, Detections(boxes[order], scores[order], classes[order]))
        else:
            ((_, input_positions),) = found
            order = np.argsort(input_positions)
            output = self.results[0]
        has_new_boxes = len(self.results) > 1 or self.name == "visual"
        output.write(folder, scores[order], boxes[order] if has_new_boxes else None)
        if rescorer.options.explain:
            self._explain(prepared, folder)

    def _explain(self, prepared: Cued, folder: Path) -> None:
        rescorer = self.rescorer
        candidates = prepared.candidates
        with writing_json_list(folder / EXPLANATIONS, indent=1) as append:
            for row, image_id in enumerate(progress(self.image_ids, "Explaining", unit="image")):
                rows = slice(*candidates.starts[row : row + 2])
                own = Cued(Candidates(*candidates.of(row), np.array([0, rows.stop - rows.start])), prepared.cues[rows])
                objects = [
                    found for _, found in rescored_objects(rescorer.rescorers, self.name, own, rescorer.labels, True)
                ]
                changed = [found for found in objects if "explanation" in found]
                append({"image": image_id, "objects": changed})
                if self.draws and any(found["explanation"]["causes"] for found in changed):
                    image = read_image(self.files[row], DRAWN_SIDE) if self.files else _grey_image(own.candidates.boxes)
                    name = f"{quote(image_id, safe='')}.jpg"
                    save_drawing(
                        draw_explanations(image, objects, rescorer.labels), folder / DrawingWriter.output / name
                    )

    def _image_files(self, source: str, annotations: Path | None) -> list[Path]:
        """The file of each of `image_ids`."""
        paths = find_images(source, "images")
        keys = list(map(image_key, self.image_ids))
        if annotations:
            names = self.results[0].file_names(annotations)
            found = ImageIndex(map(str, paths)).find_all(names.values(), annotations)
            files = {key: [Path(file)] for key, name in names.items() if (file := found[name])}
        elif any(map(str.isdecimal, keys)) and not self.rescorer.spec.ids_are_names:
            raise UserError("These ids are no file names. Say which image each stands for: annotations=instances.json")
        else:
            files = defaultdict(list)
            for path in paths:
                for key in name_keys(path):
                    files[key].append(path)

        if missing := [image for image, key in zip(self.image_ids, keys, strict=True) if key not in files]:
            raise UserError(f"images={source} has no file for {some_of(missing)}.")
        if twins := next((files[key] for key in keys if len(files[key]) > 1), None):
            raise UserError(f"{twins[0]} and {twins[1]} have the same id. Name a folder that has only one of them.")
        return [files[key][0] for key in keys]


def _grey_image(boxes: np.ndarray) -> DecodedImage:
    """As large as the boxes need."""
    size = boxes[:, 2:].max(0).clip(min=1)
    width, height = np.ceil(size * DRAWN_SIDE / 2 / size.max()).astype(int)
    return DecodedImage(np.full((height, width, 3), GREY, np.uint8), tuple(size.tolist()))
