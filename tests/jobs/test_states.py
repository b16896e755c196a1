import threading

from memcart.jobs.model_folder import ModelRecord
from memcart.jobs.resumable import StateSaver, open_latest_state
from memcart.storage.location import Bundle, Location


def save(states, updates):
    record = ModelRecord("CPU", share_done=updates / 100)
    with StateSaver(states, record) as saver:
        saver.save(updates, lambda folder: (folder / "w").write_text(str(updates)))


def furthest(states):
    with open_latest_state(states) as state:
        return state and (state.updates, (state.files / "w").read_text(), state.record.share_done)


def test_only_the_furthest_state_stays_and_an_attempt_behind_it_does_no_harm(tmp_path):
    states = Location.of(tmp_path / "states")
    assert furthest(states) is None
    for updates in 9, 20:
        save(states, updates)
    assert states.names() == ["000000020"]
    save(states, 10)
    assert furthest(states) == (20, "20", 0.2)


def test_a_state_that_was_cut_off_is_passed_over(tmp_path):
    states = Location.of(tmp_path)
    for updates in 30, 20, 10:
        save(states, updates)
    next(tmp_path.glob("*30/*/w")).unlink()
    next(tmp_path.glob("*20/*/w")).write_text("2")
    (tmp_path / "000000040/empty").mkdir(parents=True)
    assert furthest(states) == (10, "10", 0.1)


def test_training_continues_while_a_large_state_is_stored(tmp_path, monkeypatch):
    def publish_when_allowed(folder, parent):
        assert allowed.wait(60)
        return publish(folder, parent)

    states, allowed, publish = Location.of(tmp_path), threading.Event(), Bundle.publish
    monkeypatch.setattr(Bundle, "publish", publish_when_allowed)
    with StateSaver(states, record := ModelRecord("CPU", share_done=0.05)) as saver:
        saver.save(5, lambda folder: (folder / "w").write_text("5" * 10**7))
        assert furthest(states) is None
        record.share_done = 0.06
        allowed.set()
    assert furthest(states) == (5, "5" * 10**7, 0.05)
