"""Builds the inputs of `run_search` from dense tables and one image per row."""

import numpy as np

from lm.compact import CompactTable
from ngi_jax.model.frames import FrameIndex, ImageFrames, Window, encode_strips
from ngi_jax.model.lm_interpolation import LanguageModels, TokenClasses
from ngi_jax.model.segments import Segments


def create_lms(alphabet, default_table, user_tables, indices):
    user_table = CompactTable.concatenate([*map(CompactTable.pack, user_tables)], len(alphabet) + 1)
    state_count = sum(CompactTable.pack(table).reserved_state_count for table in user_tables) + 1
    lm_count = len(user_tables) + 1
    user_table = CompactTable(user_table.entries[:state_count], *(x[:lm_count] for x in user_table[1:]))
    classes = TokenClasses.from_alphabet(alphabet)
    return LanguageModels(CompactTable.pack(default_table), user_table, classes, np.int32(indices))


def encode_rows(model, images, widths):
    """Returns the frames, for an encoder with a stride of 4, and a window that holds all of them."""
    buffer = encode_strips(model, images, Segments.from_widths(widths))
    row_count, frame_count, _ = buffer.cross_attention_kv[0][0].shape
    index = FrameIndex(np.arange(row_count * frame_count), np.ones(row_count * frame_count, np.float32))
    frames = ImageFrames(buffer, index, frame_count * np.arange(row_count), -(-widths // 4))
    return frames, Window(frame_count, frame_count)
