from .prediction import RegisterCell as RegisterCell
from .prediction import RegisterPage as RegisterPage
from .prediction import RegisterReading as RegisterReading
from .prediction import RegisterTable as RegisterTable
from .prediction import Sheet as Sheet
from .recognizer import RegisterRecognizer as RegisterRecognizer
