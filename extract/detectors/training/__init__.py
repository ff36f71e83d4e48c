"""Training a Faster R-CNN with an attribute head. `job.train_detector` is the way in."""
