"""Continues training the pretrained model on historical and modern handwriting, and on rendered text.

    python launch/train.py --config=configs/shipped.py

A run takes about 90 minutes on one core. `--config.init=` starts from random weights instead, and needs many
more steps.

`launch/get_fonts.sh` downloads the fonts and word lists. The data sets are:

- data/archives/*: a directory of line or word crops for each of the other collections in
  docs/results/handwriting-model.md#data-and-credit, or its ALTO or PAGE files.
- data/copiste-words and data/copiste-lines: word and line crops of
  https://github.com/banq-dcn/Copiste-d-un-jour. configs/copiste.py prepares them for either `data.unit`, and
  logs the directory to link to. Those crops and their split differ from the pretrained model's.
- data/dhsd: the images of https://github.com/nauman-riaz/DHSD, with a labels.tsv that you write from its
  labels, with the columns `file`, `text` and `split`.
"""

from ml_collections import ConfigDict

from ngi_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "shipped"

    data = config.data
    data.path = "data/archives/*"
    data.more_paths = ("data/copiste-words", "data/copiste-lines", "data/dhsd")
    # More weight for many writers, for English, and for names and numbers.
    data.weights = (
        ("copiste-*", 2.0),
        ("gnhk-*", 1.3),
        ("lectaurep-*", 1.3),
        ("testaments-de-poilus", 1.5),
        ("cremma-wikipedia", 1.5),
        ("form-names-train", 2.0),
    )
    data.held_out = ("arsenal-police", "doniau-danest", "cremma-mss-20", "copiste-*:valid")
    data.stitched = 0.06
    data.clutter = 0.1
    data.augmentation = 0.8
    data.rendered.count = 24_000
    data.rendered.in_ngram = 20_000
    data.rendered.fonts = ("fonts/script/*", "fonts/block/*")
    data.rendered.block_fonts = ("fonts/block/*", "fonts/capitals/*")
    data.rendered.print_fonts = ("fonts/print/*",)
    data.rendered.word_lists = tuple(
        f"fonts/texts/{name}.tsv" for name in ("french", "english", "german", "european", "names", "places")
    )

    config.loss.dropout = False
    data.batch_columns = 8192
    trainer = config.trainer
    trainer.steps = 6000
    trainer.seed = 11  # change it for each stage, to render different texts
    trainer.optimiser.learning_rate = 0.002
    trainer.optimiser.warmup = 0.01
    trainer.optimiser.cooldown = 0.6
    trainer.optimiser.average_steps = 400
    trainer.log_every = 100
    trainer.validate_every = 3000
    trainer.checkpoint_every = 250
    return config
