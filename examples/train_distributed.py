"""Train the CNN of train_cnn.py on several ranks: mpiexec -n 2 python train_distributed.py

The ranks share each batch. If the job is killed, add --resume to go on from its last checkpoint.
"""

from __future__ import annotations

import math

import common
import image_data
from train_cnn import CNN, SCHEDULES

import kusari
import kusari.links as L
from kusari import distributed
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions


def main(argv: list[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    image_data.add_options(parser)
    parser.add_argument("--gpu", action="store_true", help="give each rank a GPU of its machine")
    args = parser.parse_args(argv)
    comm = distributed.create_communicator()
    args.seed += comm.rank  # for dropout: the weights are rank 0's in any case
    if args.gpu:
        args.device = comm.intra_rank
    train = test = None
    with common.setting_up(parser, args) as device:
        if comm.rank == 0:
            train, test = image_data.load(args.dataset, args.quick, args.data)
    train = distributed.scatter_dataset(train, comm, shuffle=True, force_equal_length=False)
    test = distributed.scatter_dataset(test, comm, force_equal_length=False)
    epochs, batch_size = SCHEDULES[args.dataset]
    epochs = args.epochs or (4 if args.quick else epochs)

    model = L.Classifier(distributed.links.create_mnbn_model(CNN(), comm))
    optimizer = distributed.create_multi_node_optimizer(kusari.optimizers.Adam(0.003), comm)
    batches = SerialIterator(train, math.ceil(batch_size / comm.size))
    updater = StandardUpdater(batches, optimizer.setup(model), device=device)
    name = f"distributed-{args.dataset}"
    trainer = Trainer(updater, (epochs, "epoch"), args.out / name)
    test_batches = SerialIterator(test, 500, repeat=False, shuffle=False)
    evaluator = extensions.Evaluator(test_batches, model, device=device)
    trainer.extend(distributed.create_multi_node_evaluator(evaluator, comm), name="test")
    if comm.rank == 0:
        trainer.extend(extensions.LogReport())
        trainer.extend(extensions.PrintReport(["epoch", "main/loss", "test/main/accuracy"]))
    checkpointer = distributed.create_multi_node_checkpointer("checkpoint", comm)
    trainer.extend(checkpointer)
    if args.resume:
        checkpointer.maybe_load(trainer)
    trainer.run()

    if comm.rank == 0:
        kusari.serializers.save_npz(args.out / f"{name}.npz", model.predictor)
        accuracy = trainer.get_extension("LogReport").log[-1]["test/main/accuracy"]
        print(f"test accuracy: {accuracy:.2%}")
        print(f"training time: {trainer.elapsed_time:.1f} s on {comm.size} ranks")
        print(f"model: {args.out / name}.npz")


if __name__ == "__main__":
    main()
