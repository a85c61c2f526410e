"""The frozen base model: which ones Riley can steer, and how they are loaded and run."""
