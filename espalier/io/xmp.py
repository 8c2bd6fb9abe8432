"""XMP, the XML in which photo managers keep keywords. A packet is edited in place, so all else in it survives."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from lxml import etree

from espalier.errors import UserError

MAX_BYTES = 50_000_000  # of a packet. darktable's longest histories have a few megabytes
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}"/></x:xmpmeta>'.encode()


class Field(NamedTuple):
    """A property whose value is a list of texts."""

    prefix: str
    namespace: str
    name: str
    container: str = "Bag"

    @property
    def tag(self) -> str:
        return f"{{{self.namespace}}}{self.name}"


class Packet:
    def __init__(self, root: etree._Element) -> None:
        self.root = root

    @classmethod
    def parse(cls, content: bytes, origin: object) -> Self:
        """Blank `content` gives an empty packet. `origin` is the file that a message names."""
        if len(content) > MAX_BYTES:
            raise UserError(f"The XMP of {origin} is larger than {MAX_BYTES:,} bytes.")
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        content = content if is_utf16 else content.strip(b"\0 \t\r\n")  # writers pad it, to edit it in place
        try:
            root = etree.fromstring(content or _EMPTY_PACKET, etree.XMLParser(resolve_entities=False))
        except etree.XMLSyntaxError as error:
            raise UserError(f"The XMP of {origin} is not valid XML: {error.msg}.") from error
        if next(root.iter(f"{{{RDF}}}RDF"), None) is None:
            raise UserError(f"{origin} holds XML, but no XMP.")
        return cls(root)

    def has(self, field: Field) -> bool:
        return bool(self._properties(field))

    def get(self, field: Field) -> list[str]:
        """The items of the list. Some programs write a single item without a list, or as an attribute."""
        texts = [description.get(field.tag) for description in self._descriptions()]
        for element in self._properties(field):
            texts += [item.text for item in element.iter(f"{{{RDF}}}li")] if len(element) else [element.text]
        return [text.strip() for text in texts if text and text.strip()]

    def add(self, field: Field, texts: Iterable[str]) -> None:
        """Append items. The field is made if it is missing."""
        if texts := list(texts):
            container = self._container(field)
            for text in texts:
                try:
                    etree.SubElement(container, f"{{{RDF}}}li").text = text
                except ValueError as error:
                    raise UserError(f"XMP cannot hold the control characters of the tag {text!r}.") from error

    def to_bytes(self) -> bytes:
        return etree.tostring(self.root.getroottree(), encoding="UTF-8") + b"\n"

    def _rdf(self) -> etree._Element:
        return next(self.root.iter(f"{{{RDF}}}RDF"))

    def _descriptions(self) -> list[etree._Element]:
        """Only those of the photo itself. Deeper ones describe its presets, regions or sources."""
        return self._rdf().findall(f"{{{RDF}}}Description")

    def _properties(self, field: Field) -> list[etree._Element]:
        return [element for description in self._descriptions() for element in description.iterchildren(field.tag)]

    def _container(self, field: Field) -> etree._Element:
        for element in self._properties(field):
            if (container := element.find(f"{{{RDF}}}*")) is not None:
                return container

        # What stood there without a list moves into the new one.
        earlier_texts = self.get(field)
        for description in self._descriptions():
            description.attrib.pop(field.tag, "")
            for element in description.findall(field.tag):
                description.remove(element)

        about = f"{{{RDF}}}about"  # all descriptions must agree on it
        subject = next((description.get(about, "") for description in self._descriptions()), "")
        namespaces = {field.prefix: field.namespace}
        description = etree.SubElement(self._rdf(), f"{{{RDF}}}Description", {about: subject}, namespaces)
        description.tail = "\n"
        container = etree.SubElement(etree.SubElement(description, field.tag), f"{{{RDF}}}{field.container}")
        for text in earlier_texts:
            etree.SubElement(container, f"{{{RDF}}}li").text = text
        return container
