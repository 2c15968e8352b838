"""Progress from the real trainers of Lightning and Hugging Face. One job runs all cases, as its imports are slow."""

from tests.support import needs
from tests.support.progress import look_at

RUN_EACH = "list(map(exec, jobs, [globals()] * len(jobs)))"
"""With a loop, or one call after another, the probe would rightly take each job for one of several trials."""

LIGHTNING = """
import torch
from torch.utils.data import DataLoader, IterableDataset

class Model(L.LightningModule):
    def __init__(self, manual=False):
        super().__init__()
        self.layer, self.automatic_optimization = torch.nn.Linear(1, 1), not manual
    def setup(self, stage):
        if stage == "fit" and not self.automatic_optimization: look()
    def training_step(self, batch):
        loss = self.layer(batch).sum()
        if not self.automatic_optimization:
            self.manual_backward(loss)
            self.optimizers().step(), self.optimizers().step()
        return loss
    def on_train_epoch_end(self): look()
    def validation_step(self, batch): pass
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.01)

class Stream(IterableDataset):
    def __iter__(self): return iter(torch.ones(5, 1))

data = DataLoader(torch.ones(5, 1))
def make(**settings):
    return L.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **settings)

jobs = [
    "make(max_epochs=2).fit(Model(), data, data)",
    "make(max_epochs=9, max_steps=7, enable_progress_bar=False).fit(Model(), data)",
    "first = make(max_epochs=1, accumulate_grad_batches=2); first.fit(Model(), data)",
    "first.save_checkpoint('saved')",
    "make(max_epochs=3, accumulate_grad_batches=2).fit(Model(), data, ckpt_path='saved')",
    "make(max_epochs=3).fit(Model(), DataLoader(torch.ones(10, 1)), ckpt_path='saved')",
    "make(max_epochs=1).fit(Model(), DataLoader(Stream()))",
    "make(max_epochs=2).fit(Model(manual=True), data)",
    "for fold in range(2): make(max_epochs=1).fit(Model(), data)",
    "make(max_epochs=1).fit(Model(), data); make(max_steps=2).fit(Model(), data)",
]
"""


def test_lightning_under_both_its_names(launch, tmp_path):
    needs.module("lightning")
    needs.module("pytorch_lightning")
    packages = "import lightning as L", "import pytorch_lightning as L"
    code = f"jobs = {[package + LIGHTNING + RUN_EACH for package in packages]}\n{RUN_EACH}"
    epochs, steps = [(5, 10), (10, 10)], [(5, 7), (7, 7)]
    accumulated, resumed, resumed_with_other_epochs = [(3, 3)], [(6, 9), (9, 9)], [(13, None), (23, None)]
    stream, manual = [(5, None)], ["over", (5, 10), (10, 10)]
    folds, stages = [(5, None), (5, None)], [(5, None), (2, 2)]
    expected = [*epochs, *steps, *accumulated, *resumed, *resumed_with_other_epochs, *stream, *manual, *folds, *stages]
    assert look_at(launch, tmp_path, code) == expected + expected


HUGGING_FACE = """
import os
os.environ["HF_HUB_OFFLINE"] = "1"
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

class Look(TrainerCallback):
    def on_epoch_end(self, *_, **__): look()
    def on_prediction_step(self, *_, **__): look()

data = [{"input_ids": torch.ones(2, dtype=int), "labels": torch.ones(2, dtype=int)}] * 4
def make(**settings):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=4, n_positions=2, n_embd=4, n_layer=1, n_head=1))
    arguments = TrainingArguments("out", per_device_train_batch_size=1, use_cpu=True, report_to=[], **settings)
    return Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Look()])

jobs = [
    "make().evaluate()",
    "make(num_train_epochs=2, eval_strategy='epoch', save_strategy='epoch').train()",
    "make(num_train_epochs=3, disable_tqdm=True).train('out/checkpoint-8')",
    "for seed in 1, 2: make(num_train_epochs=1, gradient_accumulation_steps=2).train()",
]
"""


def test_hugging_face(launch, tmp_path):
    needs.module("transformers")
    evaluation, with_evaluations, resumed, trials = [None], [(4, 8)] * 2 + [(8, 8)] * 2, [(12, 12)], [(2, None)] * 2
    expected = [*evaluation, *with_evaluations, *resumed, *trials]
    assert look_at(launch, tmp_path, HUGGING_FACE + RUN_EACH) == expected
