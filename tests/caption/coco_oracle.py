"""pycocoevalcap as the judge of our tokenizer and scores, and real captions to judge them on."""

import json
import os
import subprocess
from collections import defaultdict
from importlib.resources import files

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer

from caption.metrics.meteor import find_java

CAPTION_FILES = {
    "coco": "data/coco/captions_val2017_text_only.json",
    "flickr8k": "data/flickr8k/Flickr8k.token.txt",
}


def java():
    return find_java() or pytest.skip("needs Java")


def real_captions(shared, name):
    """Each image's captions, by COCO id or file name."""
    text = (shared / CAPTION_FILES[name]).read_text("utf-8")
    captions = defaultdict(list)
    if name == "coco":
        for annotation in json.loads(text)["annotations"]:
            captions[annotation["image_id"]].append(annotation["caption"])
    else:
        for line in text.splitlines():
            key, caption = line.split("\t")
            captions[key.partition("#")[0]].append(caption)
    return dict(captions)


def ptb(captions):
    """`PTBTokenizer.tokenize` through a pipe, as that method writes into its own package."""
    jar = files("pycocoevalcap") / "tokenizer" / ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR
    program = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    text = "\n".join(caption.replace("\n", " ") for caption in captions)
    command = [java(), "-Dfile.encoding=UTF-8", "-cp", str(jar), *program]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True)
    lines = done.stdout.removesuffix("\n").split("\n")
    assert len(lines) == len(captions)
    return [
        [
            word
            for word in line.rstrip().split(" ")
            if word and word not in ptbtokenizer.PUNCTUATIONS
        ]
        for line in lines
    ]


def tables(candidates, references):
    """Token lists as pycocoevalcap's scorers take them."""
    return (
        {i: [" ".join(map(str, words)) for words in image] for i, image in enumerate(references)},
        {i: [" ".join(map(str, words))] for i, words in enumerate(candidates)},
    )


def coco_scores(candidates, references, *, meteor):
    """What `COCOEvalCap.evaluate` does with raw captions, less SPICE, times 100."""
    flat = iter(ptb([caption for image in references for caption in image]))
    both = tables(ptb(candidates), [[next(flat) for _ in image] for image in references])
    scores = {f"BLEU-{n}": x for n, x in enumerate(Bleu(4).compute_score(*both, verbose=0)[0], 1)}
    if meteor:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", java().rpartition(os.sep)[0], prepend=os.pathsep)
            patch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=en -Dfile.encoding=UTF-8")
            scores["METEOR"] = Meteor().compute_score(*both)[0]
    scores["ROUGE-L"] = Rouge().compute_score(*both)[0]
    scores["CIDEr"] = Cider().compute_score(*both)[0]
    return {name: 100 * value for name, value in scores.items()}
