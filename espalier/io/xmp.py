"""XMP, the XML in which photo managers keep keywords. A packet is edited in place, so all else in it survives."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from lxml import etree

from espalier.errors import UserError

MAX_BYTES = 50_000_000  # of a packet. darktable's longest histories have a few megabytes
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DESCRIPTION, _ABOUT, _ITEM = (f"{{{RDF}}}{name}" for name in ("Description", "about", "li"))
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
    def __init__(self, rdf: etree._Element) -> None:
        self.rdf = rdf
        self.descriptions = rdf.findall(_DESCRIPTION)  # deeper ones describe the photo's presets, regions or sources
        self.properties: dict[object, list[etree._Element]] = {}  # by tag
        for description in self.descriptions:
            for element in description:
                self.properties.setdefault(element.tag, []).append(element)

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
        if (rdf := next(root.iter(f"{{{RDF}}}RDF"), None)) is None:
            raise UserError(f"{origin} holds XML, but no XMP.")
        return cls(rdf)

    def has(self, field: Field) -> bool:
        return field.tag in self.properties

    def get(self, field: Field) -> list[str]:
        """The items of the list. Some programs write a single item without a list, or as an attribute."""
        tag = field.tag
        texts = [description.get(tag) for description in self.descriptions]
        for element in self.properties.get(tag, ()):
            texts += [item.text for item in element.iter(_ITEM)] if len(element) else [element.text]
        return [text.strip() for text in texts if text and text.strip()]

    def add(self, field: Field, texts: Iterable[str]) -> None:
        """Append items. The field is made if it is missing."""
        if texts := list(texts):
            container = self._container(field)
            for text in texts:
                try:
                    etree.SubElement(container, _ITEM).text = text
                except ValueError as error:
                    raise UserError(f"XMP cannot hold the control characters of the tag {text!r}.") from error

    def to_bytes(self) -> bytes:
        return etree.tostring(self.rdf.getroottree(), encoding="UTF-8") + b"\n"

    def _container(self, field: Field) -> etree._Element:
        for element in self.properties.get(field.tag, ()):
            for container in element.iterchildren(f"{{{RDF}}}*"):
                return container

        # What stood there without a list moves into the new one.
        earlier_texts = self.get(field)
        for description in self.descriptions:
            description.attrib.pop(field.tag, "")
        for element in self.properties.get(field.tag, ()):
            next(element.iterancestors()).remove(element)

        subject = self.descriptions[0].get(_ABOUT, "") if self.descriptions else ""  # all must agree on it
        description = etree.SubElement(self.rdf, _DESCRIPTION, {_ABOUT: subject}, {field.prefix: field.namespace})
        description.tail = "\n"
        element = etree.SubElement(description, field.tag)
        self.descriptions.append(description)
        self.properties[field.tag] = [element]

        container = etree.SubElement(element, f"{{{RDF}}}{field.container}")
        for text in earlier_texts:
            etree.SubElement(container, _ITEM).text = text
        return container
