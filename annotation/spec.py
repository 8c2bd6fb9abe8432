"""The model spec of tag completion."""

from espalier.checkpoints.spec import Spec


class TagSpec(Spec):
    tags: list[str]  # in the form in which tags are compared (`plain_tag`), and in the order of the scores' columns
    spellings: dict[str, str]  # how the training data most often wrote a tag
    size: int  # the side of the softmax tagger's input, in pixels
    lineages: dict[str, tuple[str, ...]]  # see `espalier.loading.tag_levels`
    text_model: str | None  # the SigLIP model, if one is in use
    root: str | None  # the folder that the bank's file names start from

    def spelling(self, tag: str) -> str:
        return self.spellings.get(tag, tag)
