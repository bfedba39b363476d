// As play.c, through Selfplay.cs.

using System;
using System.IO;
using System.Linq;
using System.Threading;
using Selfplay;

static class Play
{
    static void Refuses<T>(Action attempt) where T : Exception
    {
        try { attempt(); }
        catch (T) { return; }
        throw new Exception($"expected {typeof(T)}");
    }

    static void Main(string[] arguments)
    {
        Refuses<SelfplayException>(() => new Player(new byte[99]));
        using (var player = new Player(File.ReadAllBytes(arguments[0])))
        {
            var random = new Random(0);
            var budget = new Budget { Simulations = 4000 };
            Refuses<ArgumentException>(() => player.Legal(new byte[1]));
            for (var game = 0; game < 4; game++)
            {
                var position = player.Start();
                while (player.Result(position) == null)
                {
                    var choice = new Choice();
                    Refuses<SelfplayException>(() => player.Move(position, 99));
                    if (player.Mover(position) == Player.Chance)
                    {
                        do choice.Action = random.Next(player.OutcomeNames.Count);
                        while (player.Chances(position)[choice.Action] == 0);
                    }
                    else
                    {
                        Refuses<OperationCanceledException>(() => player.Choose(position, budget, new CancellationToken(true)));
                        var easy = player.Choose(position, player.BudgetOf(Level.Easy));
                        player.Move(position, easy.Action);
                        choice = player.ChooseAsync(position, budget).Result;
                        if (!player.Legal(position).Contains(choice.Action)) throw new Exception("illegal");
                    }
                    Console.Write($"{choice.Action} {choice.Value} ");
                    position = player.Move(position, choice.Action);
                }
                Console.WriteLine($"| {string.Join(" ", player.Result(position))}");
            }
        }
    }
}
