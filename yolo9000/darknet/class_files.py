"""The classes of a darknet model, from the `.names` and `.tree` files that go with its `.cfg`."""

from pathlib import Path

from espalier.errors import UserError
from espalier.io.files import read_lines
from yolo9000.darknet.cfg_files import Section
from yolo9000.hierarchy.labels import LabelledTree
from yolo9000.hierarchy.synsets import COCO_SYNSETS, VOC_CLASSES
from yolo9000.hierarchy.tree_files import read_coco_map, read_tree
from yolo9000.wordtree import MAX_NODES, WordTree

USUAL_NAMES = {len(COCO_SYNSETS): list(COCO_SYNSETS), len(VOC_CLASSES): list(VOC_CLASSES)}


def read_classes(output: Section, class_count: int, cfg_path: Path, names_file: Path | None) -> LabelledTree:
    """`output` is the `.cfg`'s last section. Without a tree or names, 80 classes are COCO's, and 20 are VOC's."""
    if class_count > MAX_NODES:
        raise output.refuse(f"has more than {MAX_NODES:,} classes")
    names = [line for _, line in read_lines(names_file)] if names_file else []
    may_have_more = output.kind == "softmax"  # darknet's own list for its classifiers runs on to 21,842
    if names and (len(names) < class_count or (len(names) > class_count and not may_have_more)):
        raise UserError(f"{names_file} has {len(names):,} names, but {cfg_path} has {class_count:,} classes.")
    names = names[:class_count]
    if "tree" in output.options:
        return _tree_classes(output, class_count, cfg_path, names)
    return _flat_classes(class_count, names)


def _flat_classes(class_count: int, names: list[str]) -> LabelledTree:
    numbers = [str(number) for number in range(class_count)]
    names = names or USUAL_NAMES.get(class_count, numbers)
    ids = names if len(set(names)) == class_count else numbers
    tree = WordTree(ids, [-1] * class_count, names)
    return LabelledTree(tree, tree.index)


def _tree_classes(output: Section, class_count: int, cfg_path: Path, names: list[str]) -> LabelledTree:
    tree_path = _find_tree_file(output, cfg_path)
    tree = read_tree(tree_path)
    if len(tree) != class_count:
        raise output.refuse(f"has {class_count:,} classes, but {tree_path} has {len(tree):,} nodes")

    node_of_synset = tree.index | read_coco_map(tree_path, tree)
    coco_nodes = {name: node_of_synset[synset] for name, synset in COCO_SYNSETS.items() if synset in node_of_synset}
    names = list(names or tree.names)
    for name, node in coco_nodes.items():  # as in training: users know it as "tv", not as "display"
        names[node] = name
    return LabelledTree(tree.renamed(names), tree.index | coco_nodes)


def _find_tree_file(output: Section, cfg_path: Path) -> Path:
    """The `.cfg` names it from the folder where darknet was run, which is usually the one above `cfg/`."""
    stated = Path(output.options["tree"])
    folder = cfg_path.parent
    for path in (folder / stated, folder.absolute().parent / stated, folder / stated.name, stated):
        if path.is_file():
            return path
    raise output.refuse(f"has tree={stated}. Put that file beside the .cfg")
