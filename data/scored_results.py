"""Another detector's results together with their ground truth."""

from pathlib import Path

from pydantic import validate_call

from espalier.errors import UserError
from espalier.io.findings import skippable
from espalier.loading.data_sets import ScoredResults
from espalier.loading.result_files import ResultFiles
from espalier.records import Candidates, Records

from .formats.results import read_results
from .ground_truth import GroundTruth, match_image_ids, read_ground_truth
from .reading.result_checks import check_against_truth


def read_matched(path: Path, truth: GroundTruth) -> tuple[GroundTruth, ResultFiles]:
    """The results in `path`, and the parts of the ground truth that they cover, under the ids that they use."""
    results = read_results(path, truth.classes, truth.category_ids)
    truth = match_image_ids(path, truth, results)
    parts = truth.parts_covered_by(results)
    for records in parts:
        with skippable():
            check_against_truth(path, records, truth.detections_in(records, results), truth.classes, truth.category_ids)
    return truth._replace(parts=parts), results


@validate_call
def read_scored_results(*, detections: Path, root: Path, year: int | None) -> ScoredResults:
    truth, results = read_matched(detections, read_ground_truth(root, year, detections))
    records = Records.join(truth.parts)
    if not records.box_classes():
        raise UserError(f"The images that {detections} covers have no boxes in {root}, so there is nothing to score.")
    by_part = [truth.detections_in(part, results) for part in truth.parts]
    by_image = [found.of(row) for part, found in zip(truth.parts, by_part, strict=True) for row in range(len(part))]
    return ScoredResults(records, Candidates.join(by_image), truth.classes, truth.protocol, truth.supercategories)
