from caption.data import CaptionFiles


def read_captions(captions):
    return CaptionFiles.of(captions).read()
