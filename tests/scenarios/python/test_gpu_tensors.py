"""torch's CUDA tensors in a run. No double can stand in for a GPU under torch."""

import pytest
import reprieve
import torch

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("error:GPU tensors are copied through the CPU"),
]


def tensors(seed):
    torch.manual_seed(seed)
    noise = torch.randn(3_000_001, device="cuda")
    return {
        "large": noise,
        "unaligned": noise.bfloat16()[1:70_000],
        "strided": noise[:600].clone().view(20, 30).t(),
        "complex": torch.view_as_complex(noise[:64].clone().view(32, 2)),
        "flags": noise[:13] > 0,
        "empty": noise[:0],
        "host": torch.randn(5),
    }


@pytest.mark.parametrize("memory", ["auto", 0])
def test_a_save_holds_the_values_from_before_training_went_on(tmp_path, memory):
    state, expected = tensors(1), tensors(1)
    with (
        torch.cuda.stream(torch.cuda.Stream()),
        reprieve.Run(tmp_path, state, memory=memory) as run,
    ):
        torch.cuda.synchronize()
        run.step()
        run.save()
        for tensor in state.values():
            tensor.zero_()
    torch.cuda.synchronize()
    loaded = reprieve.load(tmp_path)
    with reprieve.Run(tmp_path, state):
        for name, tensor in expected.items():
            assert torch.equal(loaded[name], tensor.cpu()), name
            assert torch.equal(state[name], tensor), name


def test_training_with_dropout_resumes_exactly(tmp_path):
    def train(directory, total):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout()).cuda()
        optim = torch.optim.AdamW(model.parameters())
        with reprieve.Run(directory, {"model": model, "optim": optim}) as run:
            for _ in run.steps(total):
                optim.zero_grad()
                model(torch.randn(8, 64, device="cuda")).square().mean().backward()
                optim.step()
        return model[0].weight

    train(tmp_path / "broken", 4)
    assert torch.equal(train(tmp_path / "broken", 9), train(tmp_path / "unbroken", 9))
