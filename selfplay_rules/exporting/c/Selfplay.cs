// selfplay.h for C#, as in Unity and Godot. A position is an array of bytes, which no call changes.

using System;
using System.Collections.Generic;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

namespace Selfplay
{
    public enum Level { Easy, Medium, Hard }

    /// <summary>A search ends at whichever limit comes first. 0 is no limit.</summary>
    [StructLayout(LayoutKind.Sequential)]
    public struct Budget
    {
        public long Simulations;
        public double Milliseconds;
        /// <summary>Above 0, the move is drawn from a softmax of the moves' values.</summary>
        public double Temperature;
    }

    [StructLayout(LayoutKind.Sequential)]
    public struct Choice
    {
        public int Action;
        public int Simulations;
        /// <summary>A solver's bounds on the mover's final margin, or else -+2^30.</summary>
        public int Low, High;
        /// <summary>The mover's expected score, as a share of the largest: -1 to 1.</summary>
        public double Value;
    }

    public sealed class SelfplayException : Exception
    {
        public int Code { get; }

        internal SelfplayException(int code, string message) : base(message) { Code = code; }
    }

    /// <summary>Any thread may call it. Its searches take turns, and the rules answer meanwhile.</summary>
    public sealed class Player : IDisposable
    {
        /// <summary>In place of a seat: the dice move next, or the game is over.</summary>
        public const int Chance = -1, Over = -2;
        const double SliceMilliseconds = 2;

        readonly Handle handle;
        readonly object searching = new object();
        // Its WaitAsync is fair, so a call that waits goes before the next slice of a search.
        readonly SemaphoreSlim calling = new SemaphoreSlim(1);

        public int Players { get; }
        public int PositionSize { get; }
        public IReadOnlyList<string> ActionNames { get; }
        public IReadOnlyList<string> OutcomeNames { get; }

        /// <param name="weights">The contents of weights.bin.</param>
        public Player(byte[] weights)
        {
            Checked(selfplay_load(weights, (UIntPtr)weights.Length, out handle));
            Players = selfplay_players(handle);
            PositionSize = selfplay_position_size(handle);
            ActionNames = Names(selfplay_actions(handle), at => selfplay_action_name(handle, at));
            OutcomeNames = Names(selfplay_outcomes(handle), at => selfplay_outcome_name(handle, at));
        }

        public void Dispose() => handle.Dispose();

        public byte[] Start()
        {
            var position = new byte[PositionSize];
            Call(() => selfplay_start(handle, position));
            return position;
        }

        /// <summary>The seat to move, from 0, or Chance or Over.</summary>
        public int Mover(byte[] position) => Call(() => selfplay_mover(handle, Sized(position)));

        public int[] Legal(byte[] position)
        {
            var actions = new int[ActionNames.Count];
            var count = Call(() => selfplay_legal(handle, Sized(position), actions));
            Array.Resize(ref actions, count);
            return actions;
        }

        public double[] Chances(byte[] position)
        {
            var odds = new double[OutcomeNames.Count];
            Call(() => selfplay_chances(handle, Sized(position), odds));
            return odds;
        }

        /// <summary>The position after an action, or after an outcome of the dice.</summary>
        public byte[] Move(byte[] position, int action)
        {
            var after = new byte[PositionSize];
            Call(() => selfplay_move(handle, Sized(position), action, after));
            return after;
        }

        /// <summary>A score for each seat, or null while the game goes on.</summary>
        public double[] Result(byte[] position)
        {
            var scores = new double[Players];
            return Call(() => selfplay_result(handle, Sized(position), scores)) == 1 ? scores : null;
        }

        public Budget BudgetOf(Level level)
        {
            var found = selfplay_level(handle, (int)level);
            if (found == IntPtr.Zero) throw new ArgumentOutOfRangeException(nameof(level));
            return Marshal.PtrToStructure<Budget>(found);
        }

        /// <summary>Makes the draws of a temperature repeat.</summary>
        public void Seed(ulong seed) => Call(() => { selfplay_seed(handle, seed); return 0; });

        public Choice Choose(byte[] position, Budget budget, CancellationToken cancel = default(CancellationToken))
        {
            lock (searching)
            {
                var choice = new Choice();
                Call(() => selfplay_begin(handle, Sized(position), ref budget));
                do cancel.ThrowIfCancellationRequested();
                while (Call(() => selfplay_think(handle, SliceMilliseconds, ref choice)) == 0);
                return choice;
            }
        }

        /// <summary>Choose, on another thread.</summary>
        public Task<Choice> ChooseAsync(byte[] position, Budget budget, CancellationToken cancel = default(CancellationToken))
            => Task.Run(() => Choose(position, budget, cancel), cancel);

        int Call(Func<int> function)
        {
            calling.WaitAsync().Wait();
            try { return Checked(function()); }
            finally { calling.Release(); }
        }

        byte[] Sized(byte[] position)
        {
            if (position != null && position.Length == PositionSize) return position;
            throw new ArgumentException($"a position has {PositionSize} bytes", nameof(position));
        }

        static int Checked(int code)
        {
            if (code >= Over) return code;
            throw new SelfplayException(code, Marshal.PtrToStringUTF8(selfplay_error(code)));
        }

        static string[] Names(int count, Func<int, IntPtr> name)
        {
            var names = new string[count];
            for (var at = 0; at < count; at++) names[at] = Marshal.PtrToStringUTF8(name(at));
            return names;
        }

        sealed class Handle : SafeHandle
        {
            public Handle() : base(IntPtr.Zero, true) { }

            public override bool IsInvalid => handle == IntPtr.Zero;

            protected override bool ReleaseHandle()
            {
                selfplay_free(handle);
                return true;
            }
        }

#if UNITY_IOS && !UNITY_EDITOR
        const string Library = "__Internal";
#else
        const string Library = "selfplay";
#endif
        [DllImport(Library)] static extern IntPtr selfplay_error(int code);
        [DllImport(Library)] static extern int selfplay_load(byte[] weights, UIntPtr size, out Handle player);
        [DllImport(Library)] static extern void selfplay_free(IntPtr player);
        [DllImport(Library)] static extern int selfplay_players(Handle player);
        [DllImport(Library)] static extern int selfplay_actions(Handle player);
        [DllImport(Library)] static extern int selfplay_outcomes(Handle player);
        [DllImport(Library)] static extern int selfplay_position_size(Handle player);
        [DllImport(Library)] static extern IntPtr selfplay_action_name(Handle player, int action);
        [DllImport(Library)] static extern IntPtr selfplay_outcome_name(Handle player, int outcome);
        [DllImport(Library)] static extern int selfplay_start(Handle player, [Out] byte[] position);
        [DllImport(Library)] static extern int selfplay_mover(Handle player, byte[] position);
        [DllImport(Library)] static extern int selfplay_legal(Handle player, byte[] position, [Out] int[] actions);
        [DllImport(Library)] static extern int selfplay_chances(Handle player, byte[] position, [Out] double[] odds);
        [DllImport(Library)] static extern int selfplay_move(Handle player, byte[] position, int action, [Out] byte[] after);
        [DllImport(Library)] static extern int selfplay_result(Handle player, byte[] position, [Out] double[] scores);
        [DllImport(Library)] static extern IntPtr selfplay_level(Handle player, int level);
        [DllImport(Library)] static extern void selfplay_seed(Handle player, ulong seed);
        [DllImport(Library)] static extern int selfplay_begin(Handle player, byte[] position, ref Budget budget);
        [DllImport(Library)] static extern int selfplay_think(Handle player, double milliseconds, ref Choice choice);
    }
}
