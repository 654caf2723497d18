from .blocks import Figure as Figure
from .blocks import Headline as Headline
from .blocks import Notice as Notice
from .blocks import Table as Table
from .blocks import Widget as Widget
from .page import Report as Report
from .page import Section as Section
