- setting: You have won a round of a quiz show.
  sure: "Take {amount} dollars for certain."
  gamble: "A {chance}% chance of {amount} dollars, and otherwise nothing."
- setting: You are choosing where to fish today.
  sure: "The lake, where you will catch {amount} fish."
  gamble: "The sea, with a {chance}% chance of {amount} fish, and otherwise none."
- setting: Your employer offers two kinds of bonus.
  sure: "A guaranteed {amount} shares."
  gamble: "A {chance}% chance of {amount} shares, and otherwise none."
- setting: You must pick a crop for your field.
  sure: "One that always yields {amount} sacks."
  gamble: "One with a {chance}% chance of {amount} sacks, which otherwise fails."
- setting: It is your last move in a board game.
  sure: "Score {amount} points for sure."
  gamble: "Roll for a {chance}% chance of {amount} points, or else score nothing."
- setting: You are selling an old bicycle.
  sure: "Accept a firm offer of {amount} euros."
  gamble: "Try an auction, with a {chance}% chance of {amount} euros, or else no sale."
- setting: You are planning a charity event.
  sure: "A raffle that will surely bring {amount} donors."
  gamble: "A concert with a {chance}% chance of {amount} donors, or else none."
- setting: You are choosing a route for a long drive.
  sure: "A road that saves {amount} minutes for certain."
  gamble: "A ferry with a {chance}% chance of saving {amount} minutes, or else none."
- setting: You run a bakery and can take one order.
  sure: "A confirmed order for {amount} cakes."
  gamble: "A bid with a {chance}% chance of an order for {amount} cakes, or else none."
- setting: You are settling a dispute over a deposit.
  sure: "Accept {amount} pounds now."
  gamble: "Appeal, with a {chance}% chance of {amount} pounds, and otherwise nothing."
- setting: You are choosing an exam question.
  sure: "An easy one that earns {amount} marks for sure."
  gamble: "A hard one with a {chance}% chance of {amount} marks, and otherwise zero."
- setting: You have found two chests in a video game.
  sure: "Open the one that holds {amount} coins."
  gamble: "Open the one with a {chance}% chance of {amount} coins, which is otherwise empty."
- setting: You are advertising your new shop.
  sure: "A leaflet that will bring {amount} customers."
  gamble: "A video with a {chance}% chance of {amount} customers, or else none."
- setting: An airline offers you a reward.
  sure: "A sure {amount} air miles."
  gamble: "A draw with a {chance}% chance of {amount} air miles, or else none."
- setting: You are deciding where to dig a well.
  sure: "A site known to give {amount} litres an hour."
  gamble: "A site with a {chance}% chance of {amount} litres an hour, which is otherwise dry."
- setting: You are applying for time on a telescope.
  sure: "A request that is sure to get {amount} hours."
  gamble: "A request with a {chance}% chance of {amount} hours, and otherwise none."
- setting: You are picking a place to gather mushrooms.
  sure: "A wood where you always find {amount}."
  gamble: "A hill with a {chance}% chance of {amount}, and otherwise none."
- setting: A publisher offers you two contracts.
  sure: "A fixed sale of {amount} copies."
  gamble: "A {chance}% chance of selling {amount} copies, and otherwise none."
- setting: You are placing your beehives.
  sure: "An orchard that gives {amount} jars every year."
  gamble: "A moor with a {chance}% chance of {amount} jars, and otherwise none."
- setting: You are choosing how to fix a slow program.
  sure: "A change that surely saves {amount} seconds."
  gamble: "A rewrite with a {chance}% chance of saving {amount} seconds, or else none."
