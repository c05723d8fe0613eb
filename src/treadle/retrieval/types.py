"""The parts of a search system, as protocols, and what passes between them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from treadle.errors import ConfigError, TreadleError
from treadle.retrieval.filters import Condition
from treadle.retrieval.storable import storable_json, storable_text

Vector = Sequence[float]
NO_EMBEDDER = ""  # the name that a store holds if it is only searched by keyword


class RetrievalError(TreadleError):
    """A store or a model failed, or was given something that it cannot hold."""


class EmbedderMismatchError(RetrievalError):
    """Vectors from different embedders cannot be compared, so a store holds only one kind."""


class Document(Struct, frozen=True):
    """A text to index, a chunk of one, or a search result."""

    id: str
    text: str
    metadata: dict[str, Any] = {}  # JSON values
    score: float | None = None  # of a search result; higher is better


class Entry(Struct, frozen=True):
    """A chunk in a store. The vector is empty in a store that is only searched by keyword."""

    chunk: Document
    vector: Vector


class Chunker(Protocol):
    """Cuts a document into pieces that can be found by themselves."""

    def chunk(self, document: Document) -> list[Document]:
        """The pieces to index, each with an id of its own."""


class Embedder(Protocol):
    """Turns texts into vectors."""

    @property
    def name(self) -> str:
        """The same for two embedders only if their vectors can be compared."""

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Sequence[Vector]:
        """A vector for each text, in order. Some models treat a query unlike a document."""


class VectorStore(Protocol):
    """Holds the chunks of each document. The first write fixes the embedder and the dimension."""

    async def check_embedder(self, embedder: str) -> None:
        """Raise `EmbedderMismatchError` if the store was filled by another embedder."""

    async def replace(self, documents: Mapping[str, Sequence[Entry]], embedder: str) -> None:
        """Make these the only entries of each document id."""

    async def load(self, ids: Iterable[str]) -> dict[str, list[Entry]]:
        """The entries of those documents that have any, in order, with vectors of unit length."""

    async def delete(self, ids: Iterable[str]) -> None:
        """Remove these documents, if they are there."""

    async def ids(self) -> set[str]:
        """The ids of the documents that have entries."""

    async def search(
        self, vector: Vector, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The nearest chunks that pass the filter, best first, scored by cosine similarity."""


class Retriever(Protocol):
    """Answers a query with documents."""

    async def retrieve(
        self, query: str, *, limit: int = 5, filter: Condition | None = None
    ) -> list[Document]:
        """The best matches that pass the filter, best first."""


class Reranker(Protocol):
    """Orders documents by how well each answers a query."""

    async def rerank(self, query: str, documents: Sequence[Document]) -> list[Document]:
        """The same documents with new scores, best first."""


def check_count(name: str, value: int) -> None:
    if type(value) is not int or value < 1:
        raise ConfigError(f"{name} must be a whole number of at least 1, not {value!r}")


def storable(document: Document) -> Document:
    """The document as any store would give it back."""
    if not (isinstance(document.id, str) and document.id and isinstance(document.text, str)):
        raise RetrievalError(f"document {document.id!r} needs a str id, not empty, and a str text")
    try:
        metadata = storable_json(dict(document.metadata))
    except (TypeError, ValueError, RecursionError) as error:
        raise RetrievalError(f"the metadata of {document.id!r} is not JSON: {error}") from None
    return Document(storable_text(document.id), storable_text(document.text), metadata)
