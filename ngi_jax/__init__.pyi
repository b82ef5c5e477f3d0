from .inference.recognizer import Recognizer as Recognizer
from .language.vocabulary import compile_ngram as compile_ngram
from .model.injection import NgramInjection as NgramInjection
from .pages.results import LineReading as LineReading
from .pages.results import PageReading as PageReading
from .prediction import Reading as Reading
from .prediction import UnreadableImage as UnreadableImage
from .prediction import Word as Word
