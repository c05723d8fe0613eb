"""What the sandbox and the rules share with the toolkit about finding programs."""

from treadle.programs import find_program as find_program
from treadle.programs import inside as inside
from treadle.programs import program_in as program_in
