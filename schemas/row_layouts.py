"""The layout version of each row dtype that is stored or sent.

Rows are stored by position, so a column can be renamed freely. To add, remove, reorder or retype a
column, raise the dtype's version here and write a migration. A contract test pins each layout.
"""

HIT_LAYOUT_VERSION = 2
CLICK_LAYOUT_VERSION = 2
SESSION_LAYOUT_VERSION = 2
VIEW_LAYOUT_VERSION = 2
REQUEST_LAYOUT_VERSION = 1
SESSION_REQUEST_LAYOUT_VERSION = 1
VISIT_LAYOUT_VERSION = 2
VISIT_EVENT_LAYOUT_VERSION = 2
SESSION_SUMMARY_LAYOUT_VERSION = 2
CLICK_HISTORY_LAYOUT_VERSION = 2
CUSUM_RUN_LAYOUT_VERSION = 1
