"""`memcart ui`, and what a user sees there."""

import re
import shutil
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

import memcart
from memcart.storage.location import Location
from tests.helpers import MEMCART, free_port, is_listening
from tests.report.browsing import Page, most_isolated

pytestmark = pytest.mark.slow
